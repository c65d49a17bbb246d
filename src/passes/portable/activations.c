/* GELU, SiLU and hard-swish are each x times a gate on x. Products are compared as sets of factors and the gate's
 * argument as a polynomial, so that neither the order of operands nor the place of constants matters. */
#include "passes/portable/rules.h"

#include <math.h>

enum { DEGREES = 4, MAX_FACTORS = 8, MAX_VISITS = 24 };

typedef struct Polynomial {
    double at[DEGREES];
} Polynomial;

static bool multiply(Polynomial *p, Polynomial q) {
    Polynomial product = {{0}};
    for (int i = 0; i < DEGREES; i++) {
        for (int j = 0; j < DEGREES; j++) {
            if (i + j < DEGREES)
                product.at[i + j] += p->at[i] * q.at[j];
            else if (p->at[i] != 0 && q.at[j] != 0)
                return false;
        }
    }
    *p = product;
    return true;
}

static bool find_polynomial(const Value *value, const Value *x, Polynomial *p, int *visits) {
    *p = (Polynomial){{0, value == x}};
    if (value == x || value_uniform(value, &p->at[0]))
        return true;
    const Node *node = value_made_by(value, &op_map);
    Polynomial q = {{-1}};
    if (!node || ++*visits > MAX_VISITS || node->input_count > 2 || !find_polynomial(node->inputs[0], x, p, visits) ||
        (node->input_count == 2 && !find_polynomial(node->inputs[1], x, &q, visits)))
        return false;
    MapFunction function = ATTRS(node, MapAttrs)->function;
    switch (function) {
    case MAP_ADD:
    case MAP_SUB:
        for (int i = 0; i < DEGREES; i++)
            p->at[i] += function == MAP_ADD ? q.at[i] : -q.at[i];
        return true;
    case MAP_NEG:
    case MAP_MUL:
        return multiply(p, q);
    case MAP_SQUARE:
        return multiply(p, *p);
    case MAP_DIV:
        return q.at[1] == 0 && q.at[2] == 0 && q.at[3] == 0 && multiply(p, (Polynomial){{1 / q.at[0]}});
    default:
        return false;
    }
}

/* Each coefficient may be the product of a few rounded constants. Papers also give them to only so many digits. */
static bool is_polynomial(const Value *value, const Value *x, Polynomial expected) {
    fr_type type = value_type(x);
    double tolerance = type == FR_BF16 ? 1e-2 : type == FR_F16 ? 2e-3 : type == FR_F32 ? 1e-5 : 1e-14;
    Polynomial found;
    int visits = 0;
    if (!find_polynomial(value, x, &found, &visits))
        return false;
    for (int i = 0; i < DEGREES; i++)
        if (!(fabs(found.at[i] - expected.at[i]) <= tolerance * fabs(expected.at[i])))
            return false;
    return true;
}

/* Whether x * gate is `*factor` times an activation of x. */
static bool match_gate(const Value *gate, const Value *x, MapFunction *activation, double *factor) {
    const double root = sqrt(2 / M_PI);
    const Node *clamp = match_map(gate, MAP_CLAMP);
    if (clamp) {
        *activation = MAP_HARD_SWISH;
        return is_number(clamp->inputs[1], 0) && value_uniform(clamp->inputs[2], factor) && *factor > 0 &&
               is_polynomial(clamp->inputs[0], x, (Polynomial){{*factor / 2, *factor / 6}});
    }
    if (match_unary(gate, MAP_SIGMOID) == x) {
        *activation = MAP_SILU;
        *factor = 1;
        return true;
    }
    /* c + c * erf(...), or the same of tanh. */
    double shift = 0, scale = 1;
    const Value *odd = match_with_any(gate, MAP_ADD, &shift);
    if (match_scaled(odd, &scale))
        odd = match_scaled(odd, &scale);
    *factor = 2 * shift;
    *activation = match_map(odd, MAP_ERF) ? MAP_GELU : MAP_GELU_TANH;
    if (!odd || shift != scale)
        return false;
    if (match_map(odd, MAP_ERF))
        return is_polynomial(match_unary(odd, MAP_ERF), x, (Polynomial){{0, M_SQRT1_2}});
    return match_map(odd, MAP_TANH) &&
           is_polynomial(match_unary(odd, MAP_TANH), x, (Polynomial){{0, root, 0, root * 0.044715}});
}

/* A product, taken apart breadth first. `parts` has every value met, and `is_factor` marks the ones left whole. */
typedef struct Monomial {
    double coefficient;
    Value *parts[MAX_FACTORS];
    bool is_factor[MAX_FACTORS];
    int count;
} Monomial;

static Monomial factorise(Value *value, const Value *keep_whole) {
    Monomial p = {.coefficient = 1, .parts = {value}, .count = 1};
    for (int i = 0; i < p.count; i++) {
        double scale = 1;
        Value *scaled = match_scaled(p.parts[i], &scale);
        const Node *mul = match_map(p.parts[i], MAP_MUL);
        if (p.parts[i] == keep_whole || p.count + 2 > MAX_FACTORS || !(scaled || mul)) {
            p.is_factor[i] = true;
        } else if (scaled) {
            p.coefficient *= scale;
            p.parts[p.count++] = scaled;
        } else {
            p.parts[p.count++] = mul->inputs[0];
            p.parts[p.count++] = mul->inputs[1];
        }
    }
    return p;
}

static bool take_factor(Monomial *p, const Value *factor) {
    for (int i = 0; i < p->count; i++) {
        if (p->is_factor[i] && p->parts[i] == factor) {
            p->is_factor[i] = false;
            return true;
        }
    }
    return false;
}

static Value *replace_gate(Builder *b, Value *product, Value *x, const Value *gate) {
    MapFunction activation = MAP_SILU;
    double factor = 1;
    if (!match_gate(gate, x, &activation, &factor))
        return NULL;
    Monomial rest = factorise(product, x);
    if (!take_factor(&rest, x) || !take_factor(&rest, gate))
        return NULL;
    Value *y = build_unary(b, activation, x);
    for (int i = 0; i < rest.count; i++)
        if (rest.is_factor[i])
            y = build_mul(b, y, rest.parts[i]);
    factor *= rest.coefficient;
    return is_close(factor, 1, value_type(x)) ? y : build_with(b, MAP_MUL, y, factor);
}

static Value *gated(Builder *b, const Node *node) {
    Value *y = node->outputs[0], *found = NULL;
    if (!match_map(y, MAP_MUL) || !type_is_float(value_type(y)))
        return NULL;
    Monomial p = factorise(y, NULL);
    for (int gate = 1; gate < p.count; gate++)
        for (int x = 1; x < p.count && p.is_factor[gate] && !found; x++)
            found = x == gate ? NULL : replace_gate(b, y, p.parts[x], p.parts[gate]);
    return found;
}

/* The x of 1 + exp(-x). */
static Value *match_logistic_divisor(const Value *value) {
    const Value *negated = match_unary(match_with(value, MAP_ADD, 1), MAP_EXP);
    Value *x = match_unary(negated, MAP_NEG);
    return x ? x : match_with(negated, MAP_MUL, -1);
}

static Value *logistic(Builder *b, const Node *node) {
    Value *x = match_logistic_divisor(match_unary(node->outputs[0], MAP_RECIP));
    if (x)
        return build_unary(b, MAP_SIGMOID, x);
    bool is_silu = match_map(node->outputs[0], MAP_DIV) && match_logistic_divisor(node->inputs[1]) == node->inputs[0];
    return is_silu ? build_unary(b, MAP_SILU, node->inputs[0]) : NULL;
}

const Rule activation_rules[] = {{&op_map, gated}, {&op_map, logistic}, {NULL, NULL}};
