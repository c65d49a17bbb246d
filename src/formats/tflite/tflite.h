/* TFLite (LiteRT) models. */
#pragma once

#include "formats/format.h"

extern const Format tflite_format;
