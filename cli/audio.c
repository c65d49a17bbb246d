/* libsndfile has no static build, so it is opened when a sound is read, and the command stays one file. */
#include "audio.h"

#include "system.h"

#include <stdlib.h>
#include <string.h>

#if defined(_WIN32)
#define LIBRARY "sndfile.dll"
#elif defined(__APPLE__)
#define LIBRARY "libsndfile.1.dylib"
#else
#define LIBRARY "libsndfile.so.1"
#endif

enum { MODE_READ = 0x10, CHUNK_FRAMES = 4096, FULL_SCALE = 1 << 15 };

typedef struct SoundInfo {
    int64_t frames;
    int rate, channels, format, sections, seekable;
} SoundInfo;

typedef struct Sndfile {
    void *(*open)(const char *path, int mode, SoundInfo *info);
    int64_t (*read)(void *file, float *samples, int64_t frames);
    const char *(*explain)(void *file);
    int (*close)(void *file);
} Sndfile;

/* [frames, channels] */
typedef struct Sound {
    float *samples;
    int64_t frames, channels;
} Sound;

bool is_audio(const Bytes *head) {
    return (bytes_start_with(head, "RIFF") && head->size >= 12 && memcmp(head->at + 8, "WAVE", 4) == 0) ||
           bytes_start_with(head, "fLaC") || bytes_start_with(head, "OggS");
}

static fr_status decode(const char *path, Sound *sound, fr_error *error) {
    void *library = open_library(LIBRARY);
    if (!library)
        return fail(error, FR_UNSUPPORTED, "reading sound needs libsndfile, and " LIBRARY " cannot be loaded");
    const Sndfile sndfile = {find_function(library, "sf_open"), find_function(library, "sf_readf_float"),
                             find_function(library, "sf_strerror"), find_function(library, "sf_close")};
    SoundInfo info = {0};
    void *file = sndfile.open(path, MODE_READ, &info);
    if (!file)
        return fail(error, FR_INVALID_INPUT, "cannot decode the sound: %s", sndfile.explain(NULL));
    // Grows with the frames that really come, since the count in the header may be false.
    sound->channels = info.channels;
    for (int64_t got = 1; got > 0; sound->frames += got) {
        int64_t room = sound->frames + CHUNK_FRAMES;
        sound->samples = reallocate(sound->samples, (size_t)((sound->frames + room) * info.channels), sizeof(float));
        got = sndfile.read(file, sound->samples + sound->frames * info.channels, room);
    }
    sndfile.close(file);
    return FR_OK;
}

static void mix_to_mono(Sound *sound) {
    for (int64_t frame = 0; frame < sound->frames; frame++) {
        float sum = 0;
        for (int64_t channel = 0; channel < sound->channels; channel++)
            sum += sound->samples[frame * sound->channels + channel];
        sound->samples[frame] = sum / (float)sound->channels;
    }
    sound->channels = 1;
}

/* The last axis that can hold the frames, or -1. */
static int time_axis(const fr_port *port, int64_t frames) {
    int axis = port->rank - 1;
    while (axis >= 0 && port->shape[axis] >= 0 && port->shape[axis] != frames)
        axis--;
    return axis;
}

/* The tensor takes over the samples. */
static fr_status lay_out(Sound *sound, const fr_port *port, fr_tensor **tensor, fr_error *error) {
    int rank = port->rank < 0 ? 1 : port->rank, time = port->rank < 0 ? 0 : time_axis(port, sound->frames), kept = -1;
    if (time < 0)
        return fail(error, FR_INVALID_INPUT, "input '%s' has no axis for %lld samples", port->name,
                    (long long)sound->frames);
    for (int axis = 0; axis < port->rank; axis++)
        kept = axis != time && port->shape[axis] == sound->channels ? axis : kept;
    if (kept < 0)
        mix_to_mono(sound);
    for (int64_t i = 0; port->type == FR_I16 && i < sound->frames * sound->channels; i++)
        sound->samples[i] = (float)(int32_t)(sound->samples[i] * FULL_SCALE);
    int64_t shape[FR_MAX_RANK], strides[FR_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = axis == time ? sound->frames : axis == kept ? sound->channels : 1;
        strides[axis] = axis == time ? sound->channels : 1;
    }
    TRY(fr_tensor_wrap(NULL, sound->samples, FR_F32, rank, shape, strides, free, sound->samples, tensor, error));
    sound->samples = NULL;
    return FR_OK;
}

fr_status audio_read(const char *path, const fr_port *port, fr_tensor **tensor, fr_error *error) {
    Sound sound = {0};
    fr_status status = decode(path, &sound, error);
    if (status == FR_OK)
        status = lay_out(&sound, port, tensor, error);
    free(sound.samples);
    return status;
}
