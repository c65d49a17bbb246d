//! Links the static C library: the one that pkg-config finds, or else one that CMake builds from this checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn pkg_config(arguments: &[&str]) -> Option<String> {
    let output = Command::new("pkg-config").args(arguments).arg("ferrule").output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The folder of the library, and the flags for those that it needs.
fn find_installed() -> Option<(PathBuf, String)> {
    if env::var_os("FERRULE_FROM_SOURCE").is_some() || env::var("HOST") != env::var("TARGET") {
        return None;
    }
    pkg_config(&[&format!("--exact-version={}", env!("CARGO_PKG_VERSION"))])?;
    Some((pkg_config(&["--variable=libdir"])?.into(), pkg_config(&["--static", "--libs-only-l"])?))
}

fn run(command: &mut Command) {
    let status = command.status().expect("Ferrule is not installed, and building it needs cmake");
    assert!(status.success(), "{command:?} failed");
}

fn build_from_source() -> (PathBuf, String) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let build = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("build");
    assert!(
        env::var("HOST") == env::var("TARGET") || env::var_os("CMAKE_TOOLCHAIN_FILE").is_some(),
        "to build Ferrule for another platform, set CMAKE_TOOLCHAIN_FILE"
    );
    for part in ["CMakeLists.txt", "cmake", "include", "src"] {
        println!("cargo::rerun-if-changed={}", source.join(part).display());
    }
    let settings = ["-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_C_FLAGS_RELEASE=-O2", "-DFERRULE_COMMAND=OFF"];
    run(Command::new("cmake").arg("-S").arg(&source).arg("-B").arg(&build).args(settings));
    let jobs = env::var("NUM_JOBS").expect("cargo sets it");
    run(Command::new("cmake").arg("--build").arg(&build).args(["--target", "ferrule_static", "--parallel", &jobs]));
    let description = fs::read_to_string(build.join("ferrule.pc")).expect("the build writes it");
    let flags = description.lines().find_map(|line| line.strip_prefix("Libs.private:")).unwrap_or_default();
    (build, flags.to_owned())
}

fn main() {
    for variable in ["FERRULE_FROM_SOURCE", "PKG_CONFIG_PATH", "CMAKE_TOOLCHAIN_FILE"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    let (folder, flags) = match find_installed() {
        Some(installed) => {
            println!("cargo::rerun-if-changed={}", installed.0.join("libferrule.a").display());
            installed
        }
        None => build_from_source(),
    };
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static=ferrule");
    for library in flags.split_whitespace().filter_map(|flag| flag.strip_prefix("-l")).filter(|name| *name != "ferrule")
    {
        println!("cargo::rustc-link-lib={library}");
    }
}
