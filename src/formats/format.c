#include "formats/format.h"

#include <string.h>

static const char *const *copy_texts(Pool *pool, const char *const *texts, int count) {
    const char **copies = POOL_ARRAY(pool, const char *, count);
    for (int i = 0; copies && i < count; i++)
        if (!(copies[i] = pool_text(pool, texts[i], strlen(texts[i]))))
            return NULL;
    return copies;
}

bool load_request_copy(const LoadRequest *request, Pool *pool, LoadRequest *copy) {
    *copy = *request;
    copy->path = NULL;
    copy->files = NULL;
    copy->select = copy_texts(pool, request->select, request->select_count);
    copy->feed = copy_texts(pool, request->feed, request->feed_count);
    copy->signature = request->signature ? pool_text(pool, request->signature, strlen(request->signature)) : NULL;
    return copy->select && copy->feed && (copy->signature || !request->signature);
}
