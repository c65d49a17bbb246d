/* Decoding of asm statements, and the PTX instructions that are older than Hopper. */
#include "machine.h"
#include "tensor/type.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static float real_of(uint32_t bits) {
    float real;
    memcpy(&real, &bits, sizeof real);
    return real;
}

uint32_t word_of(const AsmOperand *operand) {
    uint32_t word = (uint32_t)operand->bits;
    if (operand->at)
        memcpy(&word, operand->at, sizeof word);
    return word;
}

static const struct {
    const char *name;
    int bytes;
} elements_known[] = {[ELEMENT_F16] = {".f16", 2}, [ELEMENT_BF16] = {".bf16", 2}, [ELEMENT_TF32] = {".tf32", 4},
                      [ELEMENT_S8] = {".s8", 1},   [ELEMENT_U8] = {".u8", 1},     [ELEMENT_E4M3] = {".e4m3", 1}};

Element element_named(const char *text, int which) {
    for (; (text = strchr(text, '.')); text++)
        for (Element element = 0; element <= ELEMENT_E4M3; element++)
            if (strncmp(text, elements_known[element].name, strlen(elements_known[element].name)) == 0 && !which--)
                return element;
    fault("an instruction names no type");
}

int element_bytes(Element element) {
    return elements_known[element].bytes;
}

void accumulate(Element element, void *sum, double terms) {
    if (element == ELEMENT_S8 || element == ELEMENT_U8) {
        *(uint32_t *)sum += (uint32_t)(int32_t)terms;
        return;
    }
    double exact = *(float *)sum + terms;
    float nearest = (float)exact;
    *(float *)sum = isfinite(nearest) && fabsf(nearest) > fabs(exact) ? nextafterf(nearest, 0) : nearest;
}

/* The tensor cores ignore the low bits of a float. */
float element_at(Element element, const void *elements, int index) {
    if (element == ELEMENT_TF32)
        return real_of(((const uint32_t *)elements)[index] & ~0x1fffU);
    if (element_bytes(element) == 1)
        return (float)element_real(element == ELEMENT_S8   ? FR_I8
                                   : element == ELEMENT_U8 ? FR_U8
                                                           : FR_F8E4M3FN,
                                   (const uint8_t *)elements + index);
    uint16_t bits;
    memcpy(&bits, (const uint16_t *)elements + index, sizeof bits);
    return element == ELEMENT_F16 ? f16_to_f32(bits) : bf16_to_f32(bits);
}

uint32_t rounded_to_tf32(uint32_t bits) {
    return isnan(real_of(bits)) ? bits : (bits + 0x1000) & ~0x1fffU;
}

static void narrow(const Instruction *i) {
    uint16_t results[2];
    for (int k = 1; k < i->count; k++)
        results[i->count - 1 - k] =
            (element_named(i->text, 0) == ELEMENT_F16 ? f32_to_f16 : f32_to_bf16)(real_of(word_of(i->at[k])));
    memcpy(i->at[0]->at, results, sizeof results[0] * (size_t)(i->count - 1));
}

static void to_fp8(const Instruction *i) {
    for (int k = 0; k < 2; k++) {
        float x = real_of(word_of(i->at[2 - k]));
        element_set_real(FR_F8E4M3FN, (uint8_t *)i->at[0]->at + k, x > 448 ? 448 : x < -448 ? -448 : x);
    }
}

static void from_fp8(const Instruction *i) {
    const uint16_t halves[] = {f32_to_f16(element_at(ELEMENT_E4M3, &i->at[1]->bits, 0)),
                               f32_to_f16(element_at(ELEMENT_E4M3, &i->at[1]->bits, 1))};
    memcpy(i->at[0]->at, halves, sizeof halves);
}

static void extreme(const Instruction *i) {
    float x = real_of(word_of(i->at[1])), y = real_of(word_of(i->at[2]));
    *(float *)i->at[0]->at = isnan(x) || isnan(y) ? NAN : i->text[1] == 'a' ? fmaxf(x, y) : fminf(x, y);
}

static void to_byte(const Instruction *i) {
    fr_type type = element_named(i->text, 0) == ELEMENT_S8 ? FR_I8 : FR_U8;
    Scalar rounded = {.real = rintf(real_of(word_of(i->at[1])))};
    *(uint32_t *)i->at[0]->at = (uint32_t)scalar_cast(rounded, FR_F64, type).integer;
}

/* Doubles hold each result exactly, or so nearly that rounding twice does no harm. */
static void half_arithmetic(const Instruction *i) {
    uint16_t results[2];
    for (int k = 0; k < 2; k++) {
        double x[3] = {0};
        for (int n = 1; n < i->count; n++)
            x[n - 1] = f16_to_f32((uint16_t)(word_of(i->at[n]) >> 16 * k));
        element_set_real(FR_F16, &results[k], i->text[0] == 's' ? x[0] - x[1] : x[0] * x[1] + x[2]);
    }
    memcpy(i->at[0]->at, results, sizeof results);
}

static void widen(const Instruction *i) {
    *(float *)i->at[0]->at = element_at(ELEMENT_F16, &i->at[1]->bits, 0);
}

static void to_tf32(const Instruction *i) {
    *(uint32_t *)i->at[0]->at = rounded_to_tf32(word_of(i->at[1]));
}

static void approximate(const Instruction *i) {
    float x = real_of(word_of(i->at[1]));
    *(float *)i->at[0]->at = i->text[0] == 'e' ? exp2f(x) : i->text[0] == 'r' ? 1 / x : tanhf(x);
}

/* Barrier 0 is the whole group's, and the others name their number of threads. */
static void barrier(const Instruction *i) {
    Gate *gate = &this_thread()->group->gates[i->count ? i->at[0]->bits : 0];
    if (i->count)
        gate->members = (int)i->at[1]->bits;
    gate_pass(gate);
}

static void warp_barrier(const Instruction *i) {
    (void)i;
    gate_pass(&this_thread()->group->warps[this_thread()->context.thread.x / LANES].gate);
}

static void shuffle_lanes(const Instruction *const *lanes) {
    for (int lane = 0; lane < LANES; lane++)
        *(uint32_t *)lanes[lane]->at[0]->at = word_of(lanes[lanes[lane]->at[2]->bits % LANES]->at[1]);
}

static void shuffle(const Instruction *i) {
    as_warp(i, shuffle_lanes);
}

typedef struct Copy {
    void *to;
    unsigned char bytes[16];
} Copy;

static void finish_copy(const void *work) {
    const Copy *copy = work;
    memcpy(copy->to, copy->bytes, sizeof copy->bytes);
}

/* Until it is waited for, the target holds NaNs. */
static void copy_chunk(const Instruction *i) {
    Copy copy = {.to = memset(shared_at(i->at[0]->bits, 16, 16), 0xff, 16)};
    if (i->at[1]->bits % 16 != 0)
        fault("cp.async reads a misaligned address");
    memcpy(copy.bytes, (const void *)i->at[1]->bits, i->at[2]->bits); /* NOLINT(performance-no-int-to-ptr) */
    queue_add(&this_thread()->copies, finish_copy, &copy, sizeof copy);
}

static void commit_copies(const Instruction *i) {
    (void)i;
    this_thread()->copies.batches++;
}

static void await_copies(const Instruction *i) {
    queue_await(&this_thread()->copies, (int)i->at[0]->bits);
}

static void load_lanes(const Instruction *const *lanes) {
    bool transposes = strstr(lanes[0]->text, ".trans");
    for (int matrix = 0; matrix < 4; matrix++)
        for (int row = 0; row < 8; row++) {
            const uint16_t *from = shared_at(lanes[matrix * 8 + row]->at[4]->bits, 16, 16);
            for (int column = 0; column < 8; column++) {
                int place = transposes ? column * 8 + row : row * 8 + column;
                memcpy((uint16_t *)lanes[place / 2]->at[matrix]->at + place % 2, &from[column], sizeof *from);
            }
        }
}

static void load_matrices(const Instruction *i) {
    as_warp(i, load_lanes);
}

/* The operands are four sums, two words of A and one of B for each 16 bytes of depth, and the sums again. */
static void multiply_lanes(const Instruction *const *lanes) {
    Element element = element_named(lanes[0]->text, 0), second = element_named(lanes[0]->text, 1);
    int halves = (lanes[0]->count - 8) / 3, per_word = 4 / element_bytes(element);
    float a[16][32] = {0}, b[8][32] = {0};
    for (int lane = 0; lane < LANES; lane++)
        for (int half = 0; half < halves; half++)
            for (int k = 0; k < per_word; k++) {
                AsmOperand *const *at = lanes[lane]->at + 4;
                int depth = (half * 4 + lane % 4) * per_word + k;
                a[lane / 4][depth] = element_at(element, &at[half * 2]->bits, k);
                a[lane / 4 + 8][depth] = element_at(element, &at[half * 2 + 1]->bits, k);
                b[lane / 4][depth] = element_at(second, &at[halves * 2 + half]->bits, k);
            }
    for (int lane = 0; lane < LANES; lane++)
        for (int sum = 0; sum < 4; sum++) {
            double terms = 0;
            for (int depth = 0; depth < halves * 4 * per_word; depth++)
                terms += (double)a[lane / 4 + sum / 2 * 8][depth] * b[lane % 4 * 2 + sum % 2][depth];
            accumulate(element, lanes[lane]->at[sum]->at, terms);
        }
}

static void multiply(const Instruction *i) {
    as_warp(i, multiply_lanes);
}

const Opcode common_opcodes[] = {{"cvt.f32.f16", widen},
                                 {"cvt.rna.tf32", to_tf32},
                                 {"cvt.rni.sat.", to_byte},
                                 {"cvt.rn.satfinite.e4m3x2", to_fp8},
                                 {"cvt.rn.f16x2.e4m3x2", from_fp8},
                                 {"cvt.rn.", narrow},
                                 {"fma.rn.f16x2", half_arithmetic},
                                 {"mul.rn.f16x2", half_arithmetic},
                                 {"sub.rn.f16x2", half_arithmetic},
                                 {"max.NaN.f32", extreme},
                                 {"min.NaN.f32", extreme},
                                 {"ex2.approx", approximate},
                                 {"rcp.approx", approximate},
                                 {"tanh.approx", approximate},
                                 {"bar.sync", barrier},
                                 {"bar.warp.sync", warp_barrier},
                                 {"shfl.sync.idx", shuffle},
                                 {"cp.async.cg", copy_chunk},
                                 {"cp.async.commit_group", commit_copies},
                                 {"cp.async.wait_group", await_copies},
                                 {"ldmatrix.sync.aligned.m8n8.x4", load_matrices},
                                 {"mma.sync", multiply},
                                 {"prefetch.", NULL},
                                 /* What surrounds an instruction that takes or gives a predicate. */
                                 {".reg", NULL},
                                 {"setp.", NULL},
                                 {"selp.", NULL},
                                 {"@", NULL},
                                 {NULL, NULL}};

typedef struct Decoded {
    const Opcode *opcode;
    char *text;
    int count, operands[MOST_OPERANDS];
    struct Decoded *next;
} Decoded;

static const Opcode *find_opcode(const char *text) {
    const Opcode *lists[] = {common_opcodes, hopper_opcodes};
    for (int i = 0; i < 2; i++)
        for (const Opcode *opcode = lists[i]; opcode->prefix; opcode++)
            if (strncmp(text, opcode->prefix, strlen(opcode->prefix)) == 0)
                return opcode;
    fault(text);
}

static Decoded *decode(const char *text) {
    text += strspn(text, "{} \n;");
    if (strncmp(text, "again:", 6) == 0)
        return decode(text + 6);
    if (!*text)
        return NULL;
    Decoded *decoded = calloc(1, sizeof *decoded);
    decoded->text = strndup(text, strcspn(text, ";"));
    decoded->opcode = find_opcode(decoded->text);
    for (const char *at = decoded->text; (at = strchr(at, '%'));)
        decoded->operands[decoded->count++] = (int)strtol(++at, NULL, 10);
    decoded->next = decode(text + strlen(decoded->text));
    return decoded;
}

void execute(AsmSite *site, AsmOperand *operands, int count) {
    if (!site->decoded)
        site->decoded = decode(site->text);
    for (const Decoded *decoded = site->decoded; decoded; decoded = decoded->next) {
        Instruction instruction;
        instruction.text = decoded->text;
        instruction.count = decoded->count;
        instruction.all = operands;
        instruction.all_count = count;
        for (int i = 0; i < decoded->count; i++)
            instruction.at[i] = &operands[decoded->operands[i]];
        if (decoded->opcode->run)
            decoded->opcode->run(&instruction);
    }
}
