/* Tensor lists and tensor arrays, held as ordinary tensors so that they run on any device. See TfKind. */
#pragma once

#include "formats/tf_ops/call.h"

static inline bool tf_is_list(const TfValue *value) {
    return value->kind == TF_LIST || value->kind == TF_RAGGED_LIST || value->kind == TF_BLANK_LIST;
}

/* Applies a list's pending writes. Other values come back as they are. */
TfValue tf_list_settled(TfSession *session, Builder *b, TfValue list);

/* A settled list in the form of `like`, another one that is no less general: blank, then stacked, then ragged. */
TfValue tf_list_in_form(Builder *b, TfValue list, const TfValue *like);
