/* The library reads every encoding of a TensorProto already, as a model's initializer. So the bytes are wrapped in a
 * model whose one output is that initializer, and the model is run. */
#include "tensor_proto.h"

#include <stdlib.h>
#include <string.h>

#define MODEL_HEAD "\x08\x08\x42\x02\x10\x11" /* ir_version: 8, opset_import {version: 17} */
#define TENSOR_NAME "\x42\x01t"               /* name: "t", which overrides an earlier one */
#define GRAPH_OUTPUT "\x62\x03\x0a\x01t"      /* output {name: "t"} */

enum { TAG_GRAPH = 0x3a, TAG_INITIALIZER = 0x2a, MAX_FIELD_HEAD = 11 };

static size_t put_field_head(unsigned char *at, unsigned char tag, size_t length) {
    size_t size = 0;
    for (at[size++] = tag; length >= 0x80; length >>= 7)
        at[size++] = (unsigned char)(length | 0x80);
    at[size++] = (unsigned char)length;
    return size;
}

static void append(Bytes *bytes, const void *more, size_t size) {
    bytes->at = reallocate(bytes->at, bytes->size + size + 1, 1);
    memcpy(bytes->at + bytes->size, more, size);
    bytes->size += size;
}

static Bytes wrap_in_model(const Bytes *tensor) {
    unsigned char graph_head[MAX_FIELD_HEAD], tensor_head[MAX_FIELD_HEAD];
    size_t tensor_size = tensor->size + strlen(TENSOR_NAME);
    size_t tensor_head_size = put_field_head(tensor_head, TAG_INITIALIZER, tensor_size);
    size_t graph_size = tensor_head_size + tensor_size + strlen(GRAPH_OUTPUT);
    Bytes model = {0};
    append(&model, MODEL_HEAD, strlen(MODEL_HEAD));
    append(&model, graph_head, put_field_head(graph_head, TAG_GRAPH, graph_size));
    append(&model, tensor_head, tensor_head_size);
    append(&model, tensor->at, tensor->size);
    append(&model, TENSOR_NAME GRAPH_OUTPUT, strlen(TENSOR_NAME GRAPH_OUTPUT));
    return model;
}

fr_status tensor_proto_decode(const Bytes *bytes, fr_tensor **tensor, fr_error *error) {
    Bytes wrapped = wrap_in_model(bytes);
    fr_model *model = NULL;
    fr_plan *plan = NULL;
    fr_state *state = NULL;
    *tensor = NULL;
    fr_status status = fr_model_load_bytes(wrapped.at, wrapped.size, NULL, &model, error);
    if (status == FR_OK)
        status = fr_plan_new(model, (const char *const[]){"device=reference", NULL}, &plan, error);
    if (status == FR_OK)
        status = fr_state_new(plan, NULL, &state, error);
    if (status == FR_OK)
        status = fr_state_run(state, 0, NULL, 1, tensor, 0, error);
    fr_state_free(state);
    fr_plan_free(plan);
    fr_model_free(model);
    free(wrapped.at);
    if (status == FR_OK || status == FR_OUT_OF_MEMORY)
        return status;
    return fail(error, FR_INVALID_INPUT, "not an npy, npz, ONNX TensorProto, PNG or JPEG file, or a damaged one");
}
