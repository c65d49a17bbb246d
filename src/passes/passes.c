#include "passes/stages.h"

fr_status passes_portable(Graph **graph, const PortableOptions *options, fr_error *error) {
    static PortablePass *const passes[] = {pass_fold};
    for (int i = 0; i < COUNT_OF(passes); i++)
        TRY(passes[i](graph, options, error));
    return FR_OK;
}

fr_status passes_device(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    static DevicePass *const passes[] = {pass_expand, pass_expand_rows, pass_fuse_epilogues, pass_fuse_regions};
    for (int i = 0; i < COUNT_OF(passes); i++)
        TRY(passes[i](graph, capabilities, error));
    return FR_OK;
}
