/* Between the double, in C, and a kernel that it compiled, in C++. */
#pragma once

typedef struct Services {
    void (*barrier)(void);
    unsigned (*shuffle_xor)(unsigned value, unsigned mask);
    unsigned short (*narrow)(float value);
    float (*widen)(unsigned short bits);
} Services;

/* The members after `slots` have the names of Metal's attributes. */
typedef struct Invocation {
    const Services *services;
    void *const *slots;
    unsigned thread_position_in_threadgroup[3], threadgroup_position_in_grid[3], threadgroups_per_grid[3];
} Invocation;
