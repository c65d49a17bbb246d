# Writes INPUT as the C array SYMBOL, with a terminator, to OUTPUT.
file(READ "${INPUT}" bytes HEX)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
file(WRITE "${OUTPUT}" "const char ${SYMBOL}[] = {${bytes}0};\n")
