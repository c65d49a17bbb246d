/* Dims as text, and back. A name that is no identifier stands in single quotes, and a quote inside it is doubled. */
#include "base/arithmetic.h"
#include "base/limits.h"
#include "graph/polynomial.h"

#include <inttypes.h>
#include <string.h>

#define DIGITS "0123456789"

static const struct {
    const char *name;
    Dim (*apply)(Dim a, Dim b);
} functions[] = {[ATOM_MIN] = {"min", dim_min},
                 [ATOM_MAX] = {"max", dim_max},
                 [ATOM_BROADCAST] = {"broadcast", dim_broadcast},
                 [ATOM_LESS] = {"less", dim_less},
                 [ATOM_EQUAL] = {"equal", dim_equal}};

static size_t identifier_length(const char *text) {
    return strspn(text, DIGITS) ? 0 : strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS);
}

static void print_name(const char *name, Text *text) {
    if (*name && !name[identifier_length(name)]) {
        text_add(text, name);
        return;
    }
    text_add(text, "'");
    for (; *name; name++)
        text_append(text, *name == '\'' ? "''" : name, *name == '\'' ? 2 : 1);
    text_add(text, "'");
}

static void print_operand(Dim dim, Text *text) {
    const Atom *atom = dim_atom(dim);
    bool bare = atom ? atom->kind != ATOM_DIV : dim_is_constant(dim) && dim.value >= 0;
    text_add(text, bare ? "" : "(");
    dim_print(dim, text);
    text_add(text, bare ? "" : ")");
}

static void print_atom(const Atom *atom, bool stands_alone, Text *text) {
    if (atom->kind == ATOM_SYMBOL) {
        print_name(atom->name, text);
    } else if (atom->kind == ATOM_GROUP) {
        print_operand(atom->a, text);
    } else if (atom->kind == ATOM_DIV) {
        text_add(text, stands_alone ? "" : "(");
        print_operand(atom->a, text);
        text_add(text, "/");
        print_operand(atom->b, text);
        text_add(text, stands_alone ? "" : ")");
    } else {
        text_printf(text, "%s(", functions[atom->kind].name);
        dim_print(atom->a, text);
        text_add(text, ",");
        dim_print(atom->b, text);
        text_add(text, ")");
    }
}

static void print_term(const Term *term, bool is_first, Text *text) {
    if (term->coefficient == INT64_MIN) { /* its magnitude could not be read back */
        text_printf(text, "%" PRId64 "-1", -INT64_MAX);
        return;
    }
    int degree = term_degree(term);
    bool negative = term->coefficient < 0;
    int64_t magnitude = negative ? -term->coefficient : term->coefficient;
    text_add(text, negative ? "-" : is_first ? "" : "+");
    if (magnitude != 1 || !degree)
        text_printf(text, "%" PRId64, magnitude);
    for (int k = 0; k < degree; k++) {
        text_add(text, k || magnitude != 1 ? "*" : "");
        print_atom(term->atoms[k], degree == 1 && magnitude == 1 && !(negative && is_first), text);
    }
}

void dim_print(Dim dim, Text *text) {
    if (!dim_is_valid(dim))
        text_add(text, "<invalid>");
    if (!dim.expression)
        print_term(&(Term){.coefficient = dim.value}, true, text);
    for (int i = 0; dim.expression && i < dim.expression->count; i++)
        print_term(&dim.expression->terms[i], i == 0, text);
}

Label dim_label(Dim dim) {
    Text text = {0};
    dim_print(dim, &text);
    return label_take(&text);
}

typedef struct Parser {
    const char *at;
    Dim (*resolve)(void *context, const char *name);
    void *context;
    int depth;
    bool failed;
} Parser;

static bool take(Parser *p, const char *token) {
    p->at += strspn(p->at, " \t");
    if (p->failed || strncmp(p->at, token, strlen(token)) != 0)
        return false;
    p->at += strlen(token);
    return true;
}

static Dim refuse(Parser *p) {
    p->failed = true;
    return DIM(0);
}

static Dim parse_sum(Parser *p);

static Dim parse_up_to(Parser *p, const char *closer) {
    Dim dim = parse_sum(p);
    return take(p, closer) ? dim : refuse(p);
}

static Dim parse_number(Parser *p) {
    int64_t value = 0;
    for (; *p->at >= '0' && *p->at <= '9'; p->at++)
        if (!checked_mul(value, 10, &value) || !checked_add(value, *p->at - '0', &value))
            return refuse(p);
    return DIM(value);
}

static Dim parse_call(Parser *p, const char *name) {
    for (int kind = ATOM_MIN; kind < COUNT_OF(functions); kind++) {
        if (strcmp(functions[kind].name, name) != 0)
            continue;
        Dim first = parse_up_to(p, ",");
        return functions[kind].apply(first, parse_up_to(p, ")"));
    }
    return refuse(p);
}

static void read_name(Parser *p, Text *name) {
    size_t length = identifier_length(p->at);
    text_append(name, p->at, length);
    p->at += length;
    for (bool again = false; !length && *p->at == '\''; again = true) {
        size_t run = strcspn(++p->at, "'");
        text_add(name, again ? "'" : "");
        text_append(name, p->at, run);
        p->failed |= !p->at[run];
        p->at += run + (p->at[run] != '\0');
    }
}

static Dim parse_name(Parser *p) {
    Text name = {0};
    read_name(p, &name);
    Dim dim = dim_invalid(FAULT_MEMORY);
    if (!name.failed && !p->failed)
        dim = take(p, "(") ? parse_call(p, text_view(&name)) : p->resolve(p->context, text_view(&name));
    text_free(&name);
    return dim;
}

static Dim parse_factor(Parser *p) {
    Dim dim;
    if (++p->depth > 4 * LIMIT_NESTING) /* a level of an expression prints as up to three */
        return refuse(p);
    if (take(p, "-"))
        dim = dim_mul(parse_factor(p), DIM(-1));
    else if (take(p, "("))
        dim = parse_up_to(p, ")");
    else if (*p->at >= '0' && *p->at <= '9')
        dim = parse_number(p);
    else
        dim = *p->at == '\'' || identifier_length(p->at) ? parse_name(p) : refuse(p);
    p->depth--;
    return dim;
}

static Dim parse_product(Parser *p) {
    for (Dim dim = parse_factor(p);;) {
        if (take(p, "*"))
            dim = dim_mul(dim, parse_factor(p));
        else if (take(p, "//") || take(p, "/"))
            dim = dim_div(dim, parse_factor(p));
        else if (take(p, "%"))
            dim = dim_mod(dim, parse_factor(p));
        else
            return dim;
    }
}

static Dim parse_sum(Parser *p) {
    for (Dim dim = parse_product(p);;) {
        if (take(p, "+"))
            dim = dim_add(dim, parse_product(p));
        else if (take(p, "-"))
            dim = dim_sub(dim, parse_product(p));
        else
            return dim;
    }
}

static Dim resolve_to_one(void *context, const char *name) {
    (void)context, (void)name;
    return DIM(1);
}

bool dim_parse(const char *text, Dim (*resolve)(void *context, const char *name), void *context, Dim *dim) {
    /* The syntax is checked first, so that text which is no expression makes no symbols. */
    Parser trial = {.at = text, .resolve = resolve_to_one};
    parse_sum(&trial);
    if (trial.failed || *trial.at)
        return false;
    *dim = parse_sum(&(Parser){.at = text, .resolve = resolve, .context = context});
    return true;
}
