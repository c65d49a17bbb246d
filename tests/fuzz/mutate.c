#include "fuzz/mutate.h"

#include "support/test.h"

#include "base/text.h"
#include "formats/wire/protobuf.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static size_t below(Random *random, size_t count) {
    return (size_t)(random_bits(random) % count);
}

static int64_t awkward_number(Random *random) {
    static const int powers[] = {7, 8, 16, 20, 30, 31, 31, 32, 40, 61, 62, 63, 63};
    if (below(random, 2))
        return random_between(random, -3, 17);
    uint64_t number = (UINT64_C(1) << powers[below(random, COUNT_OF(powers))]) - below(random, 3);
    return (int64_t)(below(random, 4) ? number : 0 - number);
}

static void add_word_changed(Random *random, Bytes bytes, Text *out) {
    size_t width = (size_t)1 << below(random, 4), start = out->length;
    int64_t number = awkward_number(random);
    text_append(out, (const char *)bytes.at, bytes.size);
    if (bytes.size >= width)
        memcpy(out->chars + start + below(random, bytes.size / width) * width, &number, width);
}

static void add_numeral_changed(Random *random, Bytes bytes, Text *out) {
    size_t start = below(random, bytes.size);
    while (start < bytes.size && !(isdigit(bytes.at[start]) && start && !isalnum(bytes.at[start - 1])))
        start++;
    size_t end = start;
    while (end < bytes.size && isdigit(bytes.at[end]))
        end++;
    if (start == end)
        return;
    text_append(out, (const char *)bytes.at, start);
    text_printf(out, "%" PRId64, awkward_number(random));
    text_append(out, (const char *)bytes.at + end, bytes.size - end);
}

static void add_varint(uint64_t number, Text *out) {
    do
        text_append(out, &(char){(char)((number & 127) | (number > 127 ? 128 : 0))}, 1);
    while (number >>= 7);
}

/* 0 if the bytes are no message. */
static size_t count_fields(Bytes message) {
    fr_error error;
    size_t count = 0;
    error_clear(&error);
    for (ProtoReader r = proto_open(message, &error); proto_next(&r);)
        count++;
    return error.status ? 0 : count;
}

static void add_message_changed(Random *random, Bytes message, Text *out);

static void add_field_changed(Random *random, const ProtoReader *field, Text *out) {
    add_varint((uint64_t)field->number << 3 | field->wire, out);
    int64_t number = awkward_number(random);
    if (field->wire == WIRE_VARINT) {
        add_varint((uint64_t)number, out);
    } else if (field->wire != WIRE_BYTES) {
        float real = (float)number / (float)below(random, 3);
        text_append(out, field->wire == WIRE_FIXED32 ? (char *)&real : (char *)&number,
                    field->wire == WIRE_FIXED32 ? 4 : 8);
    } else {
        Text inside = {0};
        (count_fields(field->bytes) ? add_message_changed : add_word_changed)(random, field->bytes, &inside);
        add_varint(inside.length, out);
        text_append(out, inside.chars, inside.length);
        text_free(&inside);
    }
}

/* Drops, repeats or changes the field around a random byte, so the large ones get their share. */
static void add_message_changed(Random *random, Bytes message, Text *out) {
    fr_error error;
    error_clear(&error);
    const unsigned char *victim = message.at + below(random, message.size), *start = message.at;
    for (ProtoReader r = proto_open(message, &error); proto_next(&r); start = r.rest.at) {
        size_t choice = start <= victim && victim < r.rest.at ? below(random, 24) : 1;
        for (size_t copy = 0; choice <= 2 && copy < choice; copy++)
            text_append(out, (const char *)start, (size_t)(r.rest.at - start));
        if (choice > 2)
            add_field_changed(random, &r, out);
    }
}

size_t mutate(Grammar grammar, unsigned char *bytes, size_t size, size_t capacity, unsigned seed) {
    static void (*const changes[])(Random *, Bytes, Text *) = {[GRAMMAR_PROTOBUF] = add_message_changed,
                                                               [GRAMMAR_WORDS] = add_word_changed,
                                                               [GRAMMAR_TEXT] = add_numeral_changed};
    Random random = random_seeded(seed);
    Text changed = {0};
    if (size)
        changes[grammar](&random, (Bytes){bytes, size}, &changed);
    size_t new_size = changed.length <= capacity ? changed.length : 0;
    if (new_size)
        memcpy(bytes, changed.chars, new_size);
    text_free(&changed);
    return new_size;
}
