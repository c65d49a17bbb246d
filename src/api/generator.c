/* Decoders, and generator handles. */
#include "generate/generator.h"

#include "api/goal.h"
#include "api/plan_request.h"
#include "generate/recognize/decoder.h"

struct fr_generator {
    fr_state *state;
    Generator *core;
};

typedef struct DecoderSettings {
    int64_t context;
    TextList set;
} DecoderSettings;

static const Option decoder_options[] = {
    OPTION(DecoderSettings, context, OPTION_COUNT), OPTION(DecoderSettings, set, OPTION_LIST), {0}};

static fr_status make_decoder(Source *source, const DecoderSettings *settings, Pool *pool, fr_model **decoder,
                              fr_error *error) {
    DecoderOptions options = {settings->context, NULL, settings->set.count};
    Source *made;
    TRY(read_fixed_symbols(&settings->set, source, pool, &options.fixed, error));
    TRY(decoder_source(source, &options, &made, error));
    return api_model_adopt(made, decoder, error);
}

fr_status fr_model_decoder(const fr_model *model, const char *const *options, fr_model **decoder, fr_error *error) {
    ENTER_STORING(decoder);
    REQUIRE(model);
    DecoderSettings settings = {0};
    Pool pool = {0};
    fr_status status = options_read(options, decoder_options, &settings, error);
    if (status == FR_OK)
        status = make_decoder(model->source, &settings, &pool, decoder, error);
    options_free(decoder_options, &settings);
    pool_free(&pool);
    return status;
}

typedef struct GeneratorSettings {
    int64_t batch, chunk;
} GeneratorSettings;

static const Option generator_options[] = {
    OPTION(GeneratorSettings, batch, OPTION_COUNT), OPTION(GeneratorSettings, chunk, OPTION_COUNT), {0}};

/* `original` may be NULL. */
static fr_status open_generator(const fr_plan *plan, GeneratorSettings settings, const Generator *original,
                                fr_generator **generator, fr_error *error) {
    fr_generator *made = NEW(fr_generator);
    if (!made)
        return fail_memory(error);
    fr_status status = fr_state_new(plan, NULL, &made->state, error);
    if (status == FR_OK)
        status = generator_open(plan->core, made->state->core, settings.batch, settings.chunk, &made->core, error);
    if (status == FR_OK && original)
        status = generator_copy(made->core, original, error);
    if (status == FR_OK)
        *generator = made;
    else
        fr_generator_free(made);
    return status;
}

fr_status fr_generator_new(const fr_plan *plan, const char *const *options, fr_generator **generator, fr_error *error) {
    ENTER_STORING(generator);
    REQUIRE(plan);
    GeneratorSettings settings = {.batch = 1};
    TRY(options_read(options, generator_options, &settings, error));
    return open_generator(plan, settings, NULL, generator, error);
}

fr_status fr_generator_clone(const fr_generator *generator, fr_generator **clone, fr_error *error) {
    ENTER_STORING(clone);
    REQUIRE(generator);
    const Generator *core = generator->core;
    return open_generator(generator->state->plan, (GeneratorSettings){core->rows, core->scheduler.options.chunk}, core,
                          clone, error);
}

void fr_generator_free(fr_generator *generator) {
    if (!generator)
        return;
    generator_close(generator->core);
    fr_state_free(generator->state);
    memory_free(generator);
}

fr_state *fr_generator_state(fr_generator *generator) {
    return generator ? generator->state : NULL;
}

static bool has_row(const fr_generator *generator, int row) {
    return generator && row >= 0 && row < generator->core->rows;
}

fr_status fr_generator_append(fr_generator *generator, int row, int64_t count, const int32_t *tokens, fr_error *error) {
    ENTER();
    REQUIRE(has_row(generator, row) && count >= 0 && (tokens || !count));
    return generator_append(generator->core, row, count, tokens, error);
}

const int32_t *fr_generator_tokens(const fr_generator *generator, int row, int64_t *count) {
    const Sequence *sequence = has_row(generator, row) ? &generator->core->sequences[row] : NULL;
    if (count)
        *count = sequence ? sequence->length : 0;
    return sequence ? sequence->tokens : NULL;
}

fr_status fr_generator_truncate(fr_generator *generator, int row, int64_t length, fr_error *error) {
    ENTER();
    REQUIRE(has_row(generator, row) && length >= 0);
    generator_truncate(generator->core, row, length);
    return FR_OK;
}

fr_status fr_generator_logits(fr_generator *generator, fr_tensor **logits, fr_error *error) {
    ENTER_STORING(logits);
    REQUIRE(generator);
    Tensor core;
    TRY(generator_logits(generator->core, &core, error));
    return api_tensor_adopt(&core, NULL, logits, error);
}

fr_status fr_generator_generate(fr_generator *generator, const char *const *options,
                                int (*on_token)(void *context, int row, int32_t token), void *context,
                                fr_error *error) {
    ENTER();
    REQUIRE(generator);
    Generation generation = {.on_token = on_token, .context = context};
    Pool pool = {0};
    fr_status status =
        read_goal(options, false, generator->core->scheduler.cache.facts.vocabulary, &pool, &generation.goal, error);
    if (status == FR_OK)
        status = generator_generate(generator->core, &generation, error);
    pool_free(&pool);
    return status;
}

fr_status fr_generator_save(fr_generator *generator, const char *path, fr_error *error) {
    ENTER();
    REQUIRE(generator && path);
    return generator_save(generator->core, path, error);
}

fr_status fr_generator_restore(fr_generator *generator, const char *path, fr_error *error) {
    ENTER();
    REQUIRE(generator && path);
    return generator_restore(generator->core, path, error);
}
