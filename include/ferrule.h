/* Ferrule: a neural-network inference engine. This header is the whole C API.
 *
 *     fr_model    a network, loaded from a file or built node by node
 *     fr_plan     a model prepared for one device
 *     fr_state    what one caller needs to run a plan: working memory, a stream, values that last between runs
 *     fr_tensor   a strided view of host or device memory
 *
 * Ownership. A handle that a call stores through a pointer is the caller's, to be passed to its fr_*_free. Handles keep
 * alive what they depend on, so they may be freed in any order, and freeing NULL does nothing. A pointer that a call
 * returns is borrowed from the handle that it was asked of. A call that fails stores NULL.
 *
 * Threads. Devices, models and plans may be shared freely. A state or a builder is for one thread at a time. Tensors
 * may be shared, but nothing orders writes to their elements.
 *
 * Options are a list of "key=value" strings that ends with NULL; NULL is the empty list. A switch takes "on" or "off".
 * An unknown key is refused, and the last of a repeated key holds unless the key is marked "repeatable".
 *
 * Paths are UTF-8 on Windows.
 *
 * The library never prints, aborts or installs a signal handler. */
#ifndef FERRULE_H
#define FERRULE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef _WIN32
#define FR_API /* the DLL lists its exports, so that one header serves it and the static library */
#else
#define FR_API __attribute__((visibility("default")))
#endif

/* The most axes that a tensor can have. */
#define FR_MAX_RANK 8

/* What a call that can fail returns. Later releases may add values. */
typedef enum fr_status {
    FR_OK = 0,
    FR_INVALID_ARGUMENT = 1,   /* the call itself is wrong: a null handle, an unknown option */
    FR_FILE_ERROR = 2,         /* a file could not be read or written */
    FR_INVALID_MODEL = 3,      /* the model is damaged, foreign or inconsistent */
    FR_UNSUPPORTED = 4,        /* the model is valid, but needs something that Ferrule or the device lacks */
    FR_INVALID_INPUT = 5,      /* an input is missing, or has the wrong type, shape or values */
    FR_LIMIT_EXCEEDED = 6,     /* past one of the stated limits */
    FR_OUT_OF_MEMORY = 7,      /* on the host or the device, or past the memory cap */
    FR_DEVICE_UNAVAILABLE = 8, /* no such device, or its driver is missing */
    FR_DEVICE_FAILURE = 9,     /* a compile, copy or launch failed; the device is still usable */
    FR_DEVICE_LOST = 10,       /* the device is unusable for the rest of the process */
    FR_CANCELLED = 11
} fr_status;

/* Filled by a call that fails. It belongs to the caller, who may pass NULL instead. */
typedef struct fr_error {
    fr_status status;
    char message[2044];
} fr_error;

/* Element types. Types narrower than a byte take one byte for each element, in its low bits. Later releases may add
 * types of any kind at the end, so tell kinds apart by name or by fr_type_size, and not by order. */
typedef enum fr_type {
    FR_NO_TYPE = 0,
    FR_BOOL = 1,
    FR_I8 = 2,
    FR_I16 = 3,
    FR_I32 = 4,
    FR_I64 = 5,
    FR_U8 = 6,
    FR_U16 = 7,
    FR_U32 = 8,
    FR_U64 = 9,
    FR_F16 = 10,
    FR_BF16 = 11,
    FR_F32 = 12,
    FR_F64 = 13,
    FR_I4 = 14,
    FR_U4 = 15,
    FR_I2 = 16,
    FR_U2 = 17,
    FR_F8E4M3FN = 18,
    FR_F8E4M3FNUZ = 19,
    FR_F8E5M2 = 20,
    FR_F8E5M2FNUZ = 21,
    FR_F8E8M0 = 22,
    FR_F4E2M1 = 23,
    FR_Q4_0 = 24,     /* one element is a block of 18 bytes: an f16 scale and 32 four-bit values */
    FR_STRING = 25,   /* host only, as are the three containers */
    FR_SEQUENCE = 26, /* a list of tensors */
    FR_OPTIONAL = 27, /* one item or none */
    FR_MAP = 28       /* two items of one length: the keys and the values */
} fr_type;

typedef struct fr_device fr_device;
typedef struct fr_tensor fr_tensor;
typedef struct fr_model fr_model;
typedef struct fr_builder fr_builder;
typedef struct fr_value fr_value;
typedef struct fr_plan fr_plan;
typedef struct fr_state fr_state;
typedef struct fr_stream fr_stream;
typedef struct fr_generator fr_generator;
typedef struct fr_engine fr_engine;

FR_API const char *fr_version(void);           /* "MAJOR.MINOR.PATCH" */
FR_API const char *fr_type_name(fr_type type); /* "f32"; NULL if it is no type */
FR_API size_t fr_type_size(fr_type type);      /* of one element; 0 for strings, containers and no type */
FR_API void fr_text_free(char *text);          /* for every string that a call stores */

/* ---- Devices ---- */

/* Opens a device to keep tensors on. `name` is "cpu", "reference", "cuda", "metal" or "opencl", a GPU's with an
 * optional ":INDEX"; or "auto", for a real GPU if there is one and else the CPU. A tensor on it can be given to any
 * plan on the device of the same name. */
FR_API fr_status fr_device_open(const char *name, fr_device **device, fr_error *error);
FR_API void fr_device_free(fr_device *device);
FR_API const char *fr_device_name(const fr_device *device); /* "cuda:0", never "auto"; "cpu" for NULL */

/* ---- Tensors ----
 * Where a call takes a device, NULL stands for the host. Strides count elements, and may be zero or negative. */

enum {
    FR_HOST_VISIBLE = 1 << 0 /* device memory that fr_tensor_data addresses too; some OpenCL devices have none */
};

/* Row-major, with arbitrary contents. */
FR_API fr_status fr_tensor_new(fr_device *device, fr_type type, int rank, const int64_t *shape, unsigned flags,
                               fr_tensor **tensor, fr_error *error);

/* Borrows the caller's memory. On the host and on CUDA, `memory` is the address of element [0, 0, ...], aligned to the
 * type; on Metal it is an MTLBuffer that starts with that element. `strides` may be NULL for row-major, and on a device
 * must not be negative. Unless it is NULL or this call fails, `release(context)` is called once nothing in Ferrule
 * refers to the memory, on the thread that lets go last. */
FR_API fr_status fr_tensor_wrap(fr_device *device, void *memory, fr_type type, int rank, const int64_t *shape,
                                const int64_t *strides, void (*release)(void *context), void *context,
                                fr_tensor **tensor, fr_error *error);

FR_API void fr_tensor_free(fr_tensor *tensor);

FR_API fr_type fr_tensor_type(const fr_tensor *tensor);
FR_API int fr_tensor_rank(const fr_tensor *tensor);
FR_API const int64_t *fr_tensor_shape(const fr_tensor *tensor);
FR_API const int64_t *fr_tensor_strides(const fr_tensor *tensor);
FR_API int64_t fr_tensor_count(const fr_tensor *tensor);     /* the product of its shape */
FR_API fr_device *fr_tensor_device(const fr_tensor *tensor); /* NULL on the host */

/* The host address of element [0, 0, ...]. NULL if the host has none, and for strings and containers. */
FR_API void *fr_tensor_data(const fr_tensor *tensor);

/* The driver's name for a device tensor's buffer (a CUDA address, an MTLBuffer, a cl_mem), and the byte offset of
 * element [0, 0, ...] in it. NULL on the host. */
FR_API void *fr_tensor_buffer(const fr_tensor *tensor, int64_t *offset);

/* Views. Each shares the tensor's memory and may outlive it. One that would need a copy or leave the buffer is refused
 * with FR_INVALID_ARGUMENT. */
FR_API fr_status fr_tensor_reshape(const fr_tensor *tensor, int rank, const int64_t *shape, fr_tensor **view,
                                   fr_error *error);
/* Axis i of the view is axis order[i] of the tensor. */
FR_API fr_status fr_tensor_permute(const fr_tensor *tensor, const int *order, fr_tensor **view, fr_error *error);
/* `count` elements from `start`, `step` apart. The step may be negative. */
FR_API fr_status fr_tensor_slice(const fr_tensor *tensor, int axis, int64_t start, int64_t count, int64_t step,
                                 fr_tensor **view, fr_error *error);
FR_API fr_status fr_tensor_broadcast(const fr_tensor *tensor, int rank, const int64_t *shape, fr_tensor **view,
                                     fr_error *error);
/* Any type and layout over the same buffer, from `offset` bytes after the tensor's element [0, 0, ...]: this also
 * carves tensors out of an arena. `strides` may be NULL for row-major. */
FR_API fr_status fr_tensor_restride(const fr_tensor *tensor, int64_t offset, fr_type type, int rank,
                                    const int64_t *shape, const int64_t *strides, fr_tensor **view, fr_error *error);

/* The strided copy: an upload, a download, or within the host or one device. Both have one type and shape, and must
 * not overlap each other. A target whose own elements overlap is refused. It is complete on return. */
FR_API fr_status fr_tensor_copy(fr_tensor *to, const fr_tensor *from, fr_error *error);

/* A row-major copy on `device`. */
FR_API fr_status fr_tensor_clone(const fr_tensor *tensor, fr_device *device, fr_tensor **clone, fr_error *error);

/* A row-major host copy in another numeric type. Numbers are rounded to a float type. A number that an integer or bool
 * type cannot hold exactly is refused with FR_INVALID_INPUT. */
FR_API fr_status fr_tensor_convert(const fr_tensor *tensor, fr_type type, fr_tensor **converted, fr_error *error);

/* Its device, type, shape and values, with long axes elided: "cuda:0 f32[2] [1, 2.5]". */
FR_API fr_status fr_tensor_print(const fr_tensor *tensor, char **text, fr_error *error);

/* An FR_STRING tensor with copies of `strings`, in row-major order. `lengths` may be NULL if they are terminated. */
FR_API fr_status fr_tensor_new_strings(int rank, const int64_t *shape, const char *const *strings,
                                       const size_t *lengths, fr_tensor **tensor, fr_error *error);
/* By row-major index; terminated. NULL if there is no such string. `length` may be NULL. */
FR_API const char *fr_tensor_string(const fr_tensor *tensor, int64_t index, size_t *length);

/* An FR_SEQUENCE, FR_OPTIONAL or FR_MAP with copies of host tensors as its items. */
FR_API fr_status fr_tensor_new_container(fr_type type, int count, const fr_tensor *const *items, fr_tensor **tensor,
                                         fr_error *error);
FR_API int fr_tensor_item_count(const fr_tensor *tensor); /* 0 if it is no container */
FR_API fr_status fr_tensor_item(const fr_tensor *tensor, int index, fr_tensor **item, fr_error *error);

/* ---- Models ---- */

/* Loads a file or folder, whose format is known by its contents. The weights are read when a plan is made: if the file
 * has been written to by then, that fails with FR_FILE_ERROR. Options:
 *
 *     select=TENSOR     give this tensor as an output, in place of the file's outputs; repeatable
 *     feed=TENSOR       take this inner tensor as an input; repeatable
 *     declare=INPUT=N,SYMBOL,...   give an input this shape in place of the file's; repeatable
 *     signature=NAME    which entry point, where the file has several */
FR_API fr_status fr_model_load(const char *path, const char *const *options, fr_model **model, fr_error *error);

/* The same from a file's contents, which are copied. */
FR_API fr_status fr_model_load_bytes(const void *bytes, size_t size, const char *const *options, fr_model **model,
                                     fr_error *error);
FR_API void fr_model_free(fr_model *model);

/* The paths of the files that fr_model_load read, those of external weights among them. NULL past the last. */
FR_API const char *fr_model_file(const fr_model *model, int index);

/* An input or output as the model declares it. Only the library makes these: later releases may add members. */
typedef struct fr_port {
    const char *name;
    fr_type type;                     /* FR_NO_TYPE if the model does not say */
    int rank;                         /* -1 if the model does not say */
    int64_t shape[FR_MAX_RANK];       /* -1 where it varies */
    const char *symbols[FR_MAX_RANK]; /* the name or expression of an extent that varies, or NULL */
    int optional;                     /* nonzero for an input that a run may leave out */
} fr_port;

FR_API int fr_model_input_count(const fr_model *model);
FR_API int fr_model_output_count(const fr_model *model);
FR_API const fr_port *fr_model_input(const fr_model *model, int index); /* both NULL if out of range */
FR_API const fr_port *fr_model_output(const fr_model *model, int index);

/* What the file says of itself: NNEF's properties, ONNX's metadata. The names are an FR_STRING vector. An ONNX
 * model also answers to onnx:producer_name, onnx:domain, onnx:version, onnx:description, onnx:graph_name and
 * onnx:graph_description. */
FR_API fr_status fr_model_property_names(const fr_model *model, fr_tensor **names, fr_error *error);
FR_API fr_status fr_model_property(const fr_model *model, const char *name, fr_tensor **value, fr_error *error);

/* Saves the model as NNEF (docs/nnef.md): a path that ends in .tgz, .tar.gz or .tar gives an archive, and one in .nnef
 * a folder. It appears whole or not at all, and the same model gives the same bytes. It takes the options of
 * fr_plan_new: those that change the model, such as `precision` and `set`, are applied, and the rest have no effect. */
FR_API fr_status fr_model_save(const fr_model *model, const char *path, const char *const *options, fr_error *error);

/* The model with its products and convolutions in int8, at ranges that samples of its inputs show (docs/int8.md). Each
 * tensor of `samples` is on the host, and has an input's samples along its first axis. `json` may be NULL, or else gets
 * the error on them, and the layers that cause it. Options:
 *
 *     keep_f32=NODE   leave this layer in float; repeatable
 *     threads=N       of the CPU, which runs the samples */
FR_API fr_status fr_model_calibrate(const fr_model *model, int input_count, const fr_tensor *const *samples,
                                    const char *const *options, fr_model **quantized, char **json, fr_error *error);

/* ---- Building a model ----
 * The first failure sticks: later calls do nothing and return NULL, and fr_builder_finish reports it. So calls nest
 * and need no checks. Values belong to their builder. docs/builder.md lists the ops and their attributes. */

FR_API fr_builder *fr_builder_new(void); /* NULL if out of memory, which counts as its first failure */

/* `shape` lists numbers, symbols and expressions: "[batch,3,2*S]". */
FR_API fr_value *fr_builder_input(fr_builder *builder, const char *name, fr_type type, const char *shape);
FR_API fr_value *fr_builder_constant(fr_builder *builder, const fr_tensor *tensor); /* copies it */

/* Adds a node and returns its first result. `attributes` are written as options are. An optional input may be NULL. */
FR_API fr_value *fr_builder_op(fr_builder *builder, const char *op, const char *const *attributes, int input_count,
                               fr_value *const *inputs);
FR_API fr_value *fr_builder_result(fr_builder *builder, int index); /* any result of the node added last */
FR_API void fr_builder_output(fr_builder *builder, const char *name, fr_value *value);

/* Makes each result, on the host, for the library to free. It gets host copies of its inputs, NULL where one is absent.
 * States on several threads may call it at once. */
typedef fr_status (*fr_host_function)(void *context, int input_count, const fr_tensor *const *inputs, int result_count,
                                      fr_tensor **results, fr_error *error);

/* Adds a node that calls `function` in each run, and returns the first of its 1 to 8 results. `shapes` are written as
 * for fr_builder_input, with -1 for an extent that only the function knows. Such a model cannot be saved. */
FR_API fr_value *fr_builder_host(fr_builder *builder, fr_host_function function, void *context, int input_count,
                                 fr_value *const *inputs, int result_count, const fr_type *types,
                                 const char *const *shapes);

FR_API fr_type fr_value_type(const fr_value *value);
FR_API int fr_value_rank(const fr_value *value);

/* A number, symbol or expression, as a shape's text takes it. It lasts as long as the builder. */
FR_API const char *fr_builder_extent(fr_builder *builder, const fr_value *value, int axis);
FR_API void fr_builder_fail(fr_builder *builder, const char *message);

/* Frees the builder, whether or not it succeeds. */
FR_API fr_status fr_builder_finish(fr_builder *builder, fr_model **model, fr_error *error);

/* ---- Custom operators ---- */

/* Builds what a node of a file stands for, and gives its outputs in order with fr_builder_output, which needs no names.
 * It runs for each such node whenever a model is lowered, on any thread. The builder is only lent. */
typedef void (*fr_composer)(void *context, fr_builder *builder, int input_count, fr_value *const *inputs);

/* For the models that this process loads from now on, where their loader lacks the operator. `name` is ONNX's
 * "domain.Op", TensorFlow's op, or TFLite's custom code. A later call for a name takes the place of an earlier one. */
FR_API fr_status fr_operator_register(const char *name, fr_composer compose, void *context, fr_error *error);

/* The attributes of the node that is being composed. A value is the caller's to free. NULL if there is none such. */
FR_API const char *fr_builder_attribute_name(const fr_builder *builder, int index);
FR_API fr_tensor *fr_builder_attribute(fr_builder *builder, const char *name);

/* ---- Plans ---- */

/* Optimises the model, packs its weights and compiles its kernels. The plan takes inputs of every shape that the model
 * does. Options:
 *
 *     device=NAME           as for fr_device_open; "auto" by default
 *     threads=N             on the CPU; by default as many as the process may use
 *     precision=P           compute in f32, tf32, f16 or bf16; by default as saved. Inputs and outputs keep their types
 *     quantize=Q            round float matrices to q4_k_m, q6_k, q8_0, q4_0_int8 or q4_0. All but the last also
 *                           let a CPU round their other operand to 8 bits. Or int8 or fp8: both operands of products
 *     keep_f32=NODE         leave this node out of `precision`, int8 and fp8; repeatable
 *     kv_cache=fp8          keep a decoder's KV cache in 8 bits, on a GPU
 *     padding=P             of a masked batch: auto leaves it out on a CPU or CUDA, where no result changes; skip on
 *                           any device, with zeros in its place in the outputs; compute never
 *     strict_device=SWITCH  refuse to leave any node but shape arithmetic on the host; off by default
 *     set=SYMBOL=N          fix a symbolic extent; repeatable
 *     shape=INPUT=N,N,...   a likely shape of an input, to choose kernels for; repeatable
 *     memory_limit=BYTES    on each state's working memory. plan_memory_limit=BYTES is on all states and the weights
 *     device_memory=BYTES   of a GPU that a language model may take; by default what is free. The rest runs on the CPU
 *     fold=SWITCH           compute what depends on constants alone while preparing; on by default
 *     flush_denormals=SWITCH   let the CPU take floats below 1.2e-38 for zero, which is faster on some; off by default
 *     tune=SWITCH           time candidate kernels on a GPU; on by default
 *     vendor_libraries=SWITCH  count cuBLASLt and cuDNN among the candidates, where installed; on by default
 *     kernels=SET           force a kernel set, such as "avx2" or "portable"
 *     cache=FOLDER          for compiled kernels; empty for none; by default in the user's cache folder
 *     cache_read_only=SWITCH   off by default */
FR_API fr_status fr_plan_new(const fr_model *model, const char *const *options, fr_plan **plan, fr_error *error);

/* The same, with reports of how far a stage has come: "rounding", then "loading". They come from any thread, one at a
 * time, and only during the call. */
typedef void (*fr_progress)(void *context, const char *stage, double fraction);
FR_API fr_status fr_plan_new_reporting(const fr_model *model, const char *const *options, fr_progress report,
                                       void *context, fr_plan **plan, fr_error *error);
FR_API void fr_plan_free(fr_plan *plan);
FR_API fr_device *fr_plan_device(const fr_plan *plan);

/* Why device=auto passed over a GPU that the machine has, and what would mend that; or NULL. It lasts as long as the
 * plan. */
FR_API const char *fr_plan_fallback(const fr_plan *plan);

/* The inputs and outputs of a run. Its ports last as long as the plan. */
FR_API const fr_model *fr_plan_model(const fr_plan *plan);

/* ---- Running ---- */

/* `stream` is the caller's own CUstream or MTLCommandQueue to run on, which must outlive the state, or NULL. */
FR_API fr_status fr_state_new(const fr_plan *plan, void *stream, fr_state **state, fr_error *error);
/* A state on a stream of its own, with a copy of the values that last between runs. */
FR_API fr_status fr_state_clone(fr_state *state, fr_state **clone, fr_error *error);
FR_API void fr_state_free(fr_state *state);
FR_API void *fr_state_stream(const fr_state *state); /* the one that it runs on; NULL on the CPU and OpenCL */

enum {
    FR_RUN_ON_DEVICE = 1 << 0, /* outputs that the run allocates stay on the plan's device */
    FR_RUN_ASYNC = 1 << 1,     /* if no output goes to the host, return once the work is queued: see fr_state_wait */
    FR_RUN_TIMED = 1 << 2      /* measure the figure "run_ms" */
};

/* Runs the plan once. `inputs` and `outputs` have one entry for each of the model's ports, in order.
 *
 * An input has exactly its port's type, any strides, and lies on the host or the plan's device. It may be NULL if it is
 * optional. An output that is NULL is allocated, row-major, and is then the caller's. Any other is filled, and must
 * have the result's type and shape: at a shape that it has met before, such a run allocates nothing.
 *
 * A run that fails allocates no output and leaves the state usable. */
FR_API fr_status fr_state_run(fr_state *state, int input_count, const fr_tensor *const *inputs, int output_count,
                              fr_tensor **outputs, unsigned flags, fr_error *error);

/* Orders the state's next runs after the work that is now queued on another CUstream, or on CUDA's default stream for
 * NULL. It does not wait. Other devices give FR_UNSUPPORTED. */
FR_API fr_status fr_state_follow(fr_state *state, void *stream, fr_error *error);

/* Waits for queued runs. Until then, only work on the state's stream may touch their inputs and outputs.
 * A bad index in one of them is reported here, or by the next run that waits. */
FR_API fr_status fr_state_wait(fr_state *state, fr_error *error);

/* Ends the run in progress with FR_CANCELLED. May be called from any thread or a signal handler. */
FR_API void fr_state_cancel(fr_state *state);
FR_API void fr_state_reset(fr_state *state); /* values that last between runs go back to their initial ones */
FR_API void fr_state_trim(fr_state *state);  /* gives back working memory, which the next run takes again */

/* A figure of the last run, or -1 if there is none of that name:
 *
 *     kernels       launched
 *     host_nodes    that a GPU plan ran on the host, shape arithmetic aside
 *     replays       of recorded launches, such as CUDA graphs
 *     arena_bytes   of working memory
 *     compiles      of kernels by the plan so far, loads from the cache included
 *     run_ms        by the device's clock, with FR_RUN_TIMED */
FR_API double fr_state_figure(const fr_state *state, const char *name);

/* ---- Streaming ----
 * A pulsed model takes a few frames a run, repeats no work, and gives what the model would for the whole sequence.
 * docs/streaming.md says what can stream. */

/* `frames` counts frames of the first input that has a time axis. Options:
 *
 *     symbol=NAME    the time symbol; by default the inputs' one symbol other than the batch
 *     length=INPUT   this input holds the sequence's length: the pulsed model drops it
 *     set=SYMBOL=N   fix another symbol; repeatable */
FR_API fr_status fr_model_pulse(const fr_model *model, int64_t frames, const char *const *options, fr_model **pulsed,
                                fr_error *error);

/* One sequence, or a batch of them, through the plan of a pulsed model. It is for one thread at a time. */
FR_API fr_status fr_stream_new(const fr_plan *plan, fr_stream **stream, fr_error *error);
FR_API fr_status fr_stream_clone(fr_stream *stream, fr_stream **clone, fr_error *error); /* waiting frames included */
FR_API void fr_stream_free(fr_stream *stream);
FR_API fr_state *fr_stream_state(fr_stream *stream); /* to cancel it, or read its figures */

/* Takes any number of frames of each input, and runs each pulse that they complete. The first push needs every input;
 * later an input may be NULL. One with no time axis stays as first pushed. If an input is refused, no frame is taken;
 * if a run fails, the frames wait for the next push or flush. */
FR_API fr_status fr_stream_push(fr_stream *stream, int input_count, const fr_tensor *const *inputs, fr_error *error);

/* Ends the sequence, and runs until every output has all its frames. */
FR_API fr_status fr_stream_flush(fr_stream *stream, fr_error *error);

/* Takes the frames of an output that are ready, with the delay removed. If `*frames` is NULL it is allocated to hold
 * them all. Otherwise its first `*count` frames are filled, as many as fit, and nothing is allocated. `count` may be
 * NULL. An output with no time axis is given whole each time, and is right once the stream is flushed. */
FR_API fr_status fr_stream_pull(fr_stream *stream, int output, fr_tensor **frames, int64_t *count, fr_error *error);

FR_API void fr_stream_reset(fr_stream *stream); /* for a new sequence; frames that wait are dropped */

/* One row of the batch begins a new sequence with the next frame pushed, which must begin a pulse. Its output begins
 * at the matching frame. The last fr_stream_delay frames of its old sequence are lost. */
FR_API fr_status fr_stream_restart(fr_stream *stream, int64_t row, fr_error *error);

/* By how many of its own frames an output trails the input; and its time axis, or -1 if it has none. */
FR_API int64_t fr_stream_delay(const fr_stream *stream, int output);
FR_API int fr_stream_axis(const fr_stream *stream, int output);

/* ---- Generating text ----
 * docs/language-models.md says which models can. */

/* From a language model that takes past keys and values, makes one that keeps them in place, for fr_generator_new.
 * A GGUF file or a checkpoint folder loads as such a one, and this sets its context. Options:
 *
 *     context=N      the most tokens in a sequence; by default 4096, or the model's limit if that is less
 *     set=SYMBOL=N   fix a symbol; repeatable */
FR_API fr_status fr_model_decoder(const fr_model *model, const char *const *options, fr_model **decoder,
                                  fr_error *error);

/* Sequences of tokens, called rows, and their caches, for the plan of a decoder. It is for one thread at a time. A call
 * that fails or is cancelled leaves it valid, with every token that was appended or reported. Options:
 *
 *     batch=N   rows, each of its own length; 1 by default. An empty row is passed over
 *     chunk=N   the most tokens in one step, which bounds the working memory; by default what suits the device */
FR_API fr_status fr_generator_new(const fr_plan *plan, const char *const *options, fr_generator **generator,
                                  fr_error *error);
FR_API fr_status fr_generator_clone(const fr_generator *generator, fr_generator **clone, fr_error *error);
FR_API void fr_generator_free(fr_generator *generator);
FR_API fr_state *fr_generator_state(fr_generator *generator); /* to cancel a call, or read its figures; not to reset */

/* Adds tokens, which are run when they are first needed. Past the context, it adds none: FR_LIMIT_EXCEEDED. */
FR_API fr_status fr_generator_append(fr_generator *generator, int row, int64_t count, const int32_t *tokens,
                                     fr_error *error);
/* Keeps at most the first `length` tokens; 0 resets the row. */
FR_API fr_status fr_generator_truncate(fr_generator *generator, int row, int64_t length, fr_error *error);
FR_API const int32_t *fr_generator_tokens(const fr_generator *generator, int row,
                                          int64_t *count); /* NULL if none such */

/* The f32 [batch, vocabulary] logits of each row's next token, on the host. Those of an empty row mean nothing. */
FR_API fr_status fr_generator_logits(fr_generator *generator, fr_tensor **logits, fr_error *error);

/* Adds tokens to each row until it ends, and reports each to `on_token`, which may be NULL. That ends the row by
 * returning nonzero, and may only read the generator or cancel. A row that fills the context before it ends gives
 * FR_LIMIT_EXCEEDED. Options:
 *
 *     max_tokens=N    for each row; by default no limit
 *     stop=TOKEN      ends the row, after it is added; repeatable
 *     temperature=X   0, the default, takes the likeliest token
 *     top_k=N         draw from so many of the likeliest; 0, the default, for all
 *     top_p=X         and of those, from the fewest that have this much of the probability; 1 by default
 *     min_p=X         and none that is less than X times as likely as the likeliest; 0 by default
 *     repetition_penalty=X   divides the logits of the row's tokens so far, or multiplies negative ones; 1 by default
 *     seed=N          with the row and the position, it decides each draw; 0 by default */
FR_API fr_status fr_generator_generate(fr_generator *generator, const char *const *options,
                                       int (*on_token)(void *context, int row, int32_t token), void *context,
                                       fr_error *error);

/* The tokens and caches, in a file that appears whole or not at all. It can be restored for the same model and batch on
 * any device, at any precision. A file that is refused changes nothing. */
FR_API fr_status fr_generator_save(fr_generator *generator, const char *path, fr_error *error);
FR_API fr_status fr_generator_restore(fr_generator *generator, const char *path, fr_error *error);

/* ---- Many requests at once ----
 * An engine runs requests as they come, in shared steps, on one paged KV cache (docs/serving.md). One thread at a time
 * may be in fr_engine_step or fr_engine_run, and any number in the other calls meanwhile, fr_engine_free aside. */

/* `plan` is a decoder's. `draft` is NULL, or that of a smaller model with the same tokens, to guess ahead. Options:
 *
 *     batch=N            the most requests that run at once, while others wait; 16 by default
 *     chunk=N            the most tokens in one step; by default what suits the device
 *     cache_tokens=N     the room in the KV cache, and at least one context; by default one for each of the batch
 *     memory_share=X     make that less, if it would take more than this share of the device's free memory; and the
 *                        batch too, if its logits and recurrent states would take half of that share
 *     share_prefixes=SWITCH   a prompt takes over what another that begins alike has computed; on by default
 *     drafts=N           guess up to 15 tokens ahead: 4 by default with a draft model, and without one none, or else
 *                        from the request's own tokens. The model checks each guess, so they change no token */
FR_API fr_status fr_engine_new(const fr_plan *plan, const fr_plan *draft, const char *const *options,
                               fr_engine **engine, fr_error *error);
FR_API void fr_engine_free(fr_engine *engine);

/* Queues a prompt, and stores the request's number, which is above 0 and never used again. The engine holds up to
 * 65,536. It takes the options of fr_generator_generate, draws as that does for row 0, and also takes:
 *
 *     presence_penalty=X    is taken from the logit of each token that the request has drawn
 *     frequency_penalty=X   likewise, for each time that it has
 *     bias=TOKEN=X          is added to that token's logit; repeatable
 *     logprobs=SWITCH       give each event its log-probabilities
 *     masked=SWITCH         each draw waits for fr_engine_allow */
FR_API fr_status fr_engine_submit(fr_engine *engine, int64_t count, const int32_t *tokens, const char *const *options,
                                  int64_t *request, fr_error *error);

/* Says which tokens a masked request may draw next: token t is bit t % 8 of byte t / 8. Call it after submitting, and
 * after each token. It does nothing for any other request. */
FR_API fr_status fr_engine_allow(fr_engine *engine, int64_t request, const uint8_t *mask, size_t size, fr_error *error);
FR_API void fr_engine_cancel(fr_engine *engine, int64_t request); /* ends it at the next step, unless it has ended */

/* Runs one step, if any request can go on. After a failure the engine is usable: the step is tried again, and if that
 * fails too, it costs the newest request. FR_DEVICE_LOST ends them all. */
FR_API fr_status fr_engine_step(fr_engine *engine, fr_error *error);

/* Steps, and sleeps while there is no work, until fr_engine_stop or FR_DEVICE_LOST. */
FR_API fr_status fr_engine_run(fr_engine *engine, fr_error *error);
FR_API void fr_engine_stop(fr_engine *engine); /* for good: it also ends every wait in fr_engine_collect */

typedef enum fr_ending {
    FR_GOES_ON = 0,
    FR_ENDS_AT_STOP = 1,       /* the token is a stop token */
    FR_ENDS_AT_LIMIT = 2,      /* max_tokens */
    FR_ENDS_AT_CONTEXT = 3,    /* the context is full */
    FR_ENDS_WITHOUT_TOKEN = 4, /* the logits hold NaN, or every token is masked or biased away */
    FR_ENDS_CANCELLED = 5,
    FR_ENDS_FAILED = 6 /* fr_engine_failure has the cause */
} fr_ending;

#define FR_MOST_BEST 20

/* A request's events come in order, and exactly the last has an ending. */
typedef struct fr_event {
    int64_t request;
    int32_t token; /* -1 if it ends without one */
    fr_ending ending;
    int32_t cached_tokens; /* of the prompt, which another request had computed */
    /* With `logprobs`: the token's and the likeliest tokens' under the model alone, before any option of the draw. */
    float logprob;
    int32_t best_count, best_tokens[FR_MOST_BEST];
    float best_logprobs[FR_MOST_BEST];
} fr_event;

/* Takes up to `room` of the oldest events, and returns how many. With `wait`, that is 0 only after fr_engine_stop. */
FR_API int fr_engine_collect(fr_engine *engine, fr_event *events, int room, int wait);
FR_API fr_status fr_engine_failure(fr_engine *engine, fr_error *error); /* of the last step that failed, or FR_OK */

/* A count as of the last step, or -1 if there is none of that name:
 *
 *     running, waiting    requests that hold part of the KV cache, and the others
 *     batch               as given, unless memory_share made it less
 *     steps, preemptions  so far. A preempted request gave up its pages to older ones, and is computed again
 *     guessed, accepted   tokens, so far
 *     cache_tokens        the room; cache_free_tokens hold nothing, and cache_live_tokens are those of running requests
 */
FR_API double fr_engine_figure(fr_engine *engine, const char *name);

/* ---- Reports ----
 * Each stores a JSON object. docs/reports.md gives the keys, to which later releases may add. */

/* The devices that were found, and why the others were not. */
FR_API fr_status fr_report_devices(char **json, fr_error *error);

/* What fr_plan_new would make of the model with these options, without compiling or allocating on the device. */
FR_API fr_status fr_report_outline(const fr_model *model, const char *const *options, char **json, fr_error *error);

/* Runs the plan a kernel at a time, and times each. Options:
 *
 *     runs=N    each kernel reports its quickest of this many; 5 by default */
FR_API fr_status fr_report_profile(const fr_plan *plan, int input_count, const fr_tensor *const *inputs,
                                   const char *const *options, char **json, fr_error *error);

/* Runs the plan beside the reference device, and measures how far each node's result departs from it. Options:
 *
 *     tolerance=X    the error, relative to a tensor's largest value, that counts as a departure; by default it
 *                    follows the plan's precision */
FR_API fr_status fr_report_compare(const fr_plan *plan, int input_count, const fr_tensor *const *inputs,
                                   const char *const *options, char **json, fr_error *error);

#ifdef __cplusplus
}
#endif

#endif
