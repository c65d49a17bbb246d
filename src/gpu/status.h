/* How a kernel refuses its input. It cannot stop, so it writes its stream's status word and carries on within its own
 * memory. The word comes back with the next wait for the stream, and becomes the error that the host gives. */
#pragma once

#include "runtime/backend.h"

typedef enum Refusal { REFUSED_NOTHING, REFUSED_INDEX, REFUSED_LENGTH } Refusal;

/* As kernels/status.h writes it. */
typedef struct StatusWord {
    int64_t value, limit;
    int64_t refusal; /* a Refusal */
    int64_t site;
} StatusWord;

/* The nodes whose kernels may write a status word, numbered so that the word can name one. Thread-safe. */
typedef struct Sites Sites;

Sites *sites_new(void);        /* NULL if out of memory */
void sites_free(Sites *sites); /* takes NULL */
fr_status sites_number(Sites *sites, const Node *node, int64_t *site, fr_error *error);

fr_status status_error(Sites *sites, const StatusWord *word, fr_error *error); /* of a word that has a refusal */
