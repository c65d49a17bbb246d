/* Refusing an input as the host does, through the stream's status word (gpu/status.h). Only after WAIT_FOR_INPUTS.
 *
 * Parameters:
 *   STATUS                     the word, as four i64
 *   SITE                       this node's number
 *   REFUSED_INDEX, REFUSED_LENGTH  the kinds of refusal */

/* The first kernel to refuse is heard. Its threads may race, so a value and its limit go in one store. */
FUNCTION void refuse(Env env, i64 refusal, i64 value, i64 limit) {
    if (STATUS[2] != 0)
        return;
    union {
        i64 at[2];
        u32x4 bits;
    } pair = {{value, limit}};
    *(GLOBAL u32x4 *)STATUS = pair.bits;
    STATUS[2] = refusal;
    STATUS[3] = SITE;
}

/* A negative index counts from the end. One that is out of range gives -1. */
FUNCTION index_t checked_index(Env env, i64 given, index_t extent) {
    const i64 at = given < 0 ? given + extent : given;
    if ((u64)at < (u64)extent)
        return (index_t)at;
    refuse(env, REFUSED_INDEX, given, extent);
    return -1;
}

/* A length that is out of range gives the nearest that is not. */
FUNCTION index_t checked_length(Env env, i32 given, index_t most) {
    if (THREAD == 0 && (given < 0 || given > most))
        refuse(env, REFUSED_LENGTH, given, most);
    return MIN(MAX(given, 0), most);
}
