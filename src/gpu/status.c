#include "gpu/status.h"

#include "base/os/mutex.h"
#include "ops/loops.h"

#include <string.h>

struct Sites {
    Mutex lock;
    VECTOR(Label) labels; /* each once, since a model may be lowered any number of times */
};

Sites *sites_new(void) {
    Sites *sites = NEW(Sites);
    if (sites)
        mutex_init(&sites->lock);
    return sites;
}

void sites_free(Sites *sites) {
    if (!sites)
        return;
    VECTOR_FREE(&sites->labels);
    mutex_destroy(&sites->lock);
    memory_free(sites);
}

fr_status sites_number(Sites *sites, const Node *node, int64_t *site, fr_error *error) {
    Label label = node_label(node);
    mutex_lock(&sites->lock);
    for (*site = 0; *site < sites->labels.count && strcmp(sites->labels.at[*site].chars, label.chars) != 0;)
        ++*site;
    bool is_listed = *site < sites->labels.count || VECTOR_PUSH(&sites->labels, label);
    mutex_unlock(&sites->lock);
    return is_listed ? FR_OK : fail_memory(error);
}

fr_status status_error(Sites *sites, const StatusWord *word, fr_error *error) {
    (void)(word->refusal == REFUSED_INDEX ? fail_index : fail_length)(word->value, word->limit, error);
    mutex_lock(&sites->lock);
    if (word->site >= 0 && word->site < sites->labels.count)
        (void)error_context(error, "%s", sites->labels.at[word->site].chars);
    mutex_unlock(&sites->lock);
    return error->status;
}
