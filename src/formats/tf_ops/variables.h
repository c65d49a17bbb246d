/* Variables. One that a run never assigns is a constant, and the others are slots of the state. */
#pragma once

#include "formats/tf_ops/call.h"

typedef struct TfVariable {
    const char *name;
    Value *initial, *slot, *current; /* each may be NULL */
} TfVariable;

/* Found or made. `name` must outlast the session. */
TfValue tf_variable_named(TfSession *session, const char *name);

Value *tf_variable_read(Builder *b, const TfVariable *variable);
void tf_variable_assign(TfSession *session, Builder *b, TfVariable *variable, Value *value);

/* Call it after lowering the model's body. True if that must be done again, because a variable that was read as a
 * constant turned out to be assigned; the earlier nodes are then left unused. */
bool tf_variables_settle(TfSession *session);
