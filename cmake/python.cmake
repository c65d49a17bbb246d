# The interpreter, and the folders of any NVIDIA wheels that it has, whose headers serve where there is no toolkit.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import nvidia; print(*(f'{path}/{part}' for path in nvidia.__path__ for part in ('cu13', 'cudnn')), sep=';')"
  OUTPUT_VARIABLE FERRULE_NVIDIA_WHEELS
  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
