# `cmake --install`, with a CMake package and a pkg-config file, and `cpack` for a .deb.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS ferrule_shared ferrule_static EXPORT ferrule INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/ferrule.h TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
if(TARGET ferrule)
  install(TARGETS ferrule)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ferrule)
install(EXPORT ferrule NAMESPACE ferrule:: FILE ferrule-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(ferrule-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/ferrule-config.cmake ${PROJECT_BINARY_DIR}/ferrule-config-version.cmake
        DESTINATION ${package_folder})

# The file finds its prefix from its own place, so `cmake --install --prefix` and moving the tree both work.
file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/ferrule.pc.in ferrule.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ferrule.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Ferrule authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
