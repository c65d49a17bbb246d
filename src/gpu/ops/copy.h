/* The kernels behind gpu_copy, kept for each form of copy that the device has met. Thread-safe. */
#pragma once

typedef struct Copier Copier;

Copier *copier_new(void);         /* NULL if out of memory */
void copier_free(Copier *copier); /* takes NULL */
