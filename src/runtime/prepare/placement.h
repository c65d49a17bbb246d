/* Which device runs each node, and the copies that the choice calls for. */
#pragma once

#include "runtime/runtime.h"

/* In order of preference. */
typedef enum Executor { BY_DEVICE, BY_HOST, BY_REFERENCE, EXECUTOR_COUNT } Executor;

typedef enum Place { ON_HOST, ON_GPU, PLACE_COUNT } Place;

typedef struct Devices {
    Device *at[EXECUTOR_COUNT]; /* BY_HOST is NULL unless BY_DEVICE is a GPU */
} Devices;

static inline Place executor_place(const Devices *devices, Executor executor) {
    return devices->at[executor]->backend->on_host ? ON_HOST : ON_GPU;
}

typedef struct Assignment {
    Executor executor;
    bool falls_back; /* real work that a GPU plan leaves to the host */
} Assignment;

bool node_is_control(const Node *node);

/* Fills an Assignment for each node. Those of views and control flow mean nothing. */
fr_status assign_nodes(const Graph *graph, const Devices *devices, Assignment *assignments, fr_error *error);

/* The first executor with a kernel for the node, or EXECUTOR_COUNT. */
Executor executor_for(const Devices *devices, const Node *node);
bool executor_takes(const Devices *devices, Executor executor, const Node *node, int input);

/* Leaves a graph in which every node has an executor that takes its inputs' layouts, every view is free, every output
 * fills storage of its own, and every slot of fixed shape is updated in place. */
fr_status legalize(Graph **graph, const Devices *devices, bool keep_constants, fr_error *error);
