/* Leaves on the host the block matrices that a GPU has no room for, and refuses a model that fits nowhere. Experts go
 * first, since a token reads few of them; then whole layers, from the last. */
#include "base/arithmetic.h"
#include "ops/block_matrix.h"
#include "ops/decoder.h"
#include "passes/match/match.h"
#include "passes/stages.h"

#include <inttypes.h>

enum { WORKING_SHARE = 16 }; /* of the room: a sixteenth is kept for activations, and for the layouts' padding */

static int64_t bytes_of(const Tensor *constant) {
    int64_t first, end;
    return constant && tensor_span(constant, &first, &end) ? end - first : 0;
}

static int64_t matrix_bytes(const Node *node) {
    if (!node_reads_blocks(node) || !block_matrix_can_pack(node))
        return 0;
    int64_t bytes = 0;
    for (int i = first_part_input(node); i < node->input_count; i++)
        bytes += node->inputs[i] ? bytes_of(node->inputs[i]->constant) : 0;
    return bytes;
}

/* Of one whole context. */
static int64_t cache_bytes(const Graph *graph) {
    DecoderFacts facts;
    fr_error no_decoder;
    if (decoder_describe(graph, &facts, &no_decoder) != FR_OK)
        return 0;
    return min_i64(facts.bytes[SLOT_PAGES], INT32_MAX) * ceil_div(facts.context, PAGE_TOKENS) +
           min_i64(facts.bytes[SLOT_WINDOW_PAGES], INT32_MAX) * ceil_div(facts.window, PAGE_TOKENS) +
           facts.bytes[SLOT_CELLS];
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    const bool *spills = r->context;
    if (!spills[node->id])
        return false;
    BlockAttrs attrs = *ATTRS(node, BlockAttrs);
    attrs.stays_on_host = true;
    rewrite_set(r, node->outputs[0], builder_op(r->b, node->op, &attrs, node->input_count, inputs));
    return true;
}

/* Gives the bytes that it has marked. */
static int64_t choose(const Graph *graph, int64_t excess, bool *spills) {
    int64_t moved = 0;
    for (int round = 0; round < 2; round++) {
        for (int i = graph->nodes.count - 1; i >= 0 && moved < excess; i--) {
            const Node *node = graph->nodes.at[i];
            int64_t bytes = (node->op == &op_routed_matmul) == (round == 0) ? matrix_bytes(node) : 0;
            spills[i] |= bytes > 0;
            moved += bytes;
        }
    }
    return moved;
}

static fr_status check_host(int64_t needed, int64_t on_host, const Capabilities *capabilities, fr_error *error) {
    if (!capabilities->host_room || on_host <= capabilities->host_room)
        return FR_OK;
    return fail(error, FR_OUT_OF_MEMORY,
                "the model needs %" PRId64 " bytes, but the host has %" PRId64
                "%s; a file with fewer bits, or a shorter context, needs less",
                needed, capabilities->host_room,
                capabilities->room ? label_printf(" and the GPU %" PRId64, capabilities->room).chars : "");
}

fr_status pass_spill(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    int64_t needed = cache_bytes(*graph), movable = 0, room = capabilities->room;
    for (int i = 0; i < (*graph)->nodes.count; i++)
        movable += matrix_bytes((*graph)->nodes.at[i]);
    needed += movable;
    if (!movable || !room)
        return check_host(needed, movable && capabilities->traits.shares_host_memory ? needed : 0, capabilities, error);
    if (needed <= room - room / WORKING_SHARE)
        return FR_OK;
    bool *spills = NEW_ARRAY(bool, (*graph)->nodes.count);
    if (!spills)
        return fail_memory(error);
    Pass pass = {.visit = visit, .skip_subgraphs = true, .keep_constants = capabilities->keep_constants};
    fr_status status =
        check_host(needed, choose(*graph, needed - room + room / WORKING_SHARE, spills), capabilities, error);
    if (status == FR_OK)
        status = graph_rewrite(graph, &pass, spills, error);
    memory_free(spills);
    return status;
}
