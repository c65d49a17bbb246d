# Writes INPUT as the C array SYMBOL, with a terminator, to OUTPUT.
file(READ "${INPUT}" text)

# A kernel fails to compile without a parameter that it declares (src/gpu/kernels/dialect.h): #if would take it for 0.
string(REGEX MATCH "\n \\* Parameters:(\n \\*   [^\n]*)+" names "${text}")
string(REGEX REPLACE "\n \\*    [^\n]*" "" names "${names}")
string(REGEX REPLACE "\n \\*   ([^ \n]+( [^ \n]+)*)[^\n]*" " \\1" names "${names}")
string(REGEX REPLACE "Parameters:|\\[[^]]*\\]|\\([^)]*\\)|[A-Za-z0-9_]*[a-z*][A-Za-z0-9_]*" "" names "${names}")
string(REGEX MATCHALL "[A-Z][A-Z0-9_]*" names "${names}")
foreach(name IN LISTS names)
  string(APPEND text "#ifndef ${name}\n#error the parameter ${name} is missing\n#endif\n")
endforeach()

string(HEX "${text}" bytes)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
file(WRITE "${OUTPUT}" "const char ${SYMBOL}[] = {${bytes}0};\n")
