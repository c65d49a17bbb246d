/* Random graphs for differential testing. */
#pragma once

#include "harness.h"

/* Declares inputs, grows `steps` pieces on them and declares outputs. Results are smooth in the inputs and stay small,
 * so that any large difference between two runs is a fault. */
void grow_random_graph(Case *c, int steps);
