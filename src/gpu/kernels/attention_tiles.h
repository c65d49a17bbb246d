/* Attention by tiles of SIDE queries and SIDE keys, with the softmax kept up as it goes, so that no score leaves the
 * group. A thread owns a quad of queries, and for those a quad of each tile's keys and OWN_FEATURES of the result.
 *
 * Follows: attention.h, tile.h
 * Parameters:
 *   Y, FEATURES  the result, and its features rounded up to whole quads for each thread
 *   TILES        of queries, in one head (a divisor) */
#define SIDE 64
#define ACROSS (SIDE / 4)
#define STEP 16 /* of the depth of Q and K */
#define STEP_SIZE (STEP * PITCH(SIDE))
#define OWN_FEATURES (FEATURES / ACROSS)
#define V_STEP (FEATURES <= 64 ? 32 : FEATURES <= 128 ? 16 : 8) /* keys of V that fit where Q and K were */

DEFINE_LOADER(Q, SIDE, STEP)
DEFINE_LOADER(K, SIDE, STEP)
DEFINE_LOADER(V, FEATURES, V_STEP)
DEFINE_MULTIPLY(multiply_keys, STEP, 4, SIDE, 4, SIDE)
DEFINE_MULTIPLY(multiply_values, V_STEP, 4, SIDE, OWN_FEATURES, FEATURES)

KERNEL {
    BEGIN;
    SHARED f32 tiles[2 * STEP_SIZE];
    SHARED f32 weights[SIDE * PITCH(SIDE)];
    SHARED f32 exchange[ACROSS * PITCH(SIDE)];
    const int row = THREAD / ACROSS * 4, member = THREAD % ACROSS;
    const index_t first_query = TILES_mod(GROUP) * SIDE;
    f32 peaks[4], totals[4], sums[4 * OWN_FEATURES];
    EACH(i, 4 * OWN_FEATURES)
        sums[i] = 0;
    WAIT_FOR_INPUTS();

    const Head head = head_of(env, TILES_div(GROUP));
    EACH(i, 4) {
        peaks[i] = first_peak(head);
        totals[i] = member == 0 ? FIRST_TOTAL : 0;
    }
    const index_t end = end_key(env, head, first_query + SIDE - 1);
    Q_Loader q;
    K_Loader k;
    V_Loader v;
    Q_aim(env, &q, head.number, head.first_line + first_query);
    V_aim(env, &v, head.key_number, 0);
    for (index_t key = first_key(env, head, first_query); key < end; key += SIDE) {
        f32 scores[4 * 4];
        EACH(i, 4 * 4)
            scores[i] = 0;
        K_aim(env, &k, head.key_number, key);
        Q_start(env, &q, 0, DEPTH);
        K_start(env, &k, 0, DEPTH);
        NO_UNROLL for (index_t depth = 0; depth < DEPTH; depth += STEP) {
            Q_land(env, &q, tiles);
            K_land(env, &k, tiles + STEP_SIZE);
            BARRIER();
            Q_start(env, &q, depth + STEP, DEPTH);
            K_start(env, &k, depth + STEP, DEPTH);
            multiply_keys(tiles + row, tiles + STEP_SIZE + 4 * member, scores);
            BARRIER();
        }
        V_start(env, &v, key, end);

        f32 highest[4];
        EACH(i, 4) {
            highest[i] = peaks[i];
            EACH(j, 4) {
                scores[4 * i + j] = score_of(env, head, first_query + row + i, key + 4 * member + j, scores[4 * i + j]);
                highest[i] = fmax(highest[i], scores[4 * i + j]);
            }
        }
        put_quad(exchange + member * PITCH(SIDE) + row, highest);
        BARRIER();
        EACH(other, ACROSS) {
            const Quad theirs = quad_at(exchange + other * PITCH(SIDE) + row);
            EACH(i, 4)
                highest[i] = fmax(highest[i], theirs.at[i]);
        }
        EACH(i, 4) {
            const f32 fade = weight_of(peaks[i], highest[i]);
            peaks[i] = highest[i];
            totals[i] *= fade;
            EACH(j, OWN_FEATURES)
                sums[i * OWN_FEATURES + j] *= fade;
        }
        EACH(j, 4) {
            f32 column[4];
            EACH(i, 4) {
                const f32 weight = weight_of(scores[4 * i + j], peaks[i]);
                totals[i] += weight;
                column[i] = kept_weight(scores[4 * i + j], weight);
            }
            put_quad(weights + (4 * member + j) * PITCH(SIDE) + row, column);
        }

        NO_UNROLL for (int done = 0; done < SIDE; done += V_STEP) {
            V_land(env, &v, tiles);
            BARRIER();
            V_start(env, &v, key + done + V_STEP, MIN(end, key + SIDE));
            multiply_values(weights + done * PITCH(SIDE) + row, tiles + 4 * member, sums);
            BARRIER();
        }
    }

    put_quad(exchange + member * PITCH(SIDE) + row, totals);
    BARRIER();
    EACH(i, 4) {
        f32 total = 0;
        EACH(other, ACROSS)
            total += exchange[other * PITCH(SIDE) + row + i];
        const f32 scale = normalised(1, total);
        EACH(j, OWN_FEATURES)
            sums[i * OWN_FEATURES + j] *= scale;
        const index_t query = first_query + row + i;
        EACH(j, OWN_FEATURES / Y_WIDTH) {
            const int feature = 4 * member + OWN_LINE(j * Y_WIDTH, OWN_FEATURES, FEATURES);
            if (query < head.queries && feature < V_LINES)
                Y_store(result_row(env, head, query) * Y_PITCH + FIRST_FEATURE + feature,
                        sums + i * OWN_FEATURES + j * Y_WIDTH);
        }
    }
    REJOIN();
}
