/* How the time of the passes grows with a graph: chains of transformer-like blocks, from 1,000 to 100,000 nodes. */
#include "passes/passes.h"
#include "support/graphs.h"

#include <stdio.h>
#include <time.h>

enum { WIDTH = 8 };

static Graph *chain_of(int nodes) {
    Builder builder, *b = &builder;
    fr_error error;
    Random random = random_seeded(1);
    builder_begin(b, NULL, &error);
    Value *x = input_of(b, "x", FR_F32, "B,S,8");
    while (!builder_failed(b) && b->graph->nodes.count < nodes) {
        Value *y = build_matmul(b, build_norm(b, x, -1, 1e-5, false),
                                random_constant(b, &random, FR_F32, EXTENTS(WIDTH, WIDTH)));
        y = build_swap_axes(b, build_add(b, y, random_constant(b, &random, FR_F32, EXTENTS(WIDTH))), 1, 2);
        x = build_add(b, x, build_swap_axes(b, build_mul(b, y, build_unary(b, MAP_SIGMOID, y)), 1, 2));
    }
    return finish_graph(b, x);
}

static bool supports(const void *device, const Node *node) {
    (void)device;
    return node->op != &op_norm;
}

int main(void) {
    for (int nodes = 1000; nodes <= 100000; nodes *= 10) {
        fr_error error;
        Graph *graph = chain_of(nodes);
        clock_t start = clock();
        ASSERT_OK(passes_portable(&graph, &(PortableOptions){0}, &error));
        ASSERT_OK(passes_device(&graph, &(Capabilities){.supports = supports}, &error));
        double milliseconds = 1e3 * (double)(clock() - start) / CLOCKS_PER_SEC;
        printf("%6d nodes: %7.1f ms, %.1f us a node\n", nodes, milliseconds, 1e3 * milliseconds / nodes);
        graph_release(graph);
    }
    return 0;
}
