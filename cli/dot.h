/* An outline as a picture, in Graphviz's language. */
#pragma once

#include "json.h"

void print_dot(const json_t *outline);
