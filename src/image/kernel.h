#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sys/files.h"

namespace paddock::image {

constexpr std::string_view kBootModules =
    "virtio_mmio virtio_blk virtio_net overlay virtio_balloon vmw_vsock_virtio_transport tcp_diag";

// The ELF inside a compressed x86 kernel. VMMs boot that directly, and far sooner.
std::string unpack_kernel(std::string_view vmlinuz);

// Given modules.dep, the files of the modules that the agent loads, each after those it depends on.
std::vector<std::string> boot_modules(std::string_view dependencies);

// The agent as /init, with the modules in `modules_folder`.
std::string make_initramfs(const fs::path& agent, const fs::path& modules_folder);

}  // namespace paddock::image
