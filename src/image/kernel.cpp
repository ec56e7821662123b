#include "image/kernel.h"

#include <asm/bootparam.h>

#include <cstring>

#include "image/archive.h"
#include "sys/error.h"
#include "sys/text.h"

namespace paddock::image {

std::string unpack_kernel(std::string_view vmlinuz) {
  boot_params parameters{};
  std::memcpy(&parameters, vmlinuz.data(), std::min(vmlinuz.size(), sizeof parameters));
  const std::size_t start =
      (parameters.hdr.setup_sects + std::size_t{1}) * 512 + parameters.hdr.payload_offset;
  const std::size_t length = parameters.hdr.payload_length;
  // The payload's last four bytes are its unpacked size, and no part of the compressed stream.
  const bool fits = length > 4 && start + length <= vmlinuz.size();
  std::string kernel = fits ? decompress(vmlinuz.substr(start, length - 4)) : "";
  if (!kernel.starts_with("\177ELF")) throw Error(ErrorKind::invalid, "the kernel is not in a known format");
  return kernel;
}

std::vector<std::string> boot_modules(std::string_view dependencies) {
  std::vector<std::string> ordered;
  // A module that has no line is built in.
  for (const std::string_view name : sys::split(kBootModules, ' ')) {
    const std::string wanted = fmt::format("/{}.ko", name);
    for (const std::string_view line : sys::split(dependencies, '\n')) {
      const std::string_view module = line.substr(0, line.find(':'));
      if (module.find(wanted) == std::string_view::npos || module == line) continue;
      // A line lists all that its module needs, the most basic last.
      auto files = sys::split(line, ' ');
      files[0] = module;
      std::ranges::reverse(files);
      for (const std::string_view file : files) {
        if (std::ranges::find(ordered, file) == ordered.end()) ordered.emplace_back(file);
      }
    }
  }
  return ordered;
}

std::string make_initramfs(const fs::path& agent, const fs::path& modules_folder) {
  std::vector<CpioFile> files{{"init", sys::read_file(agent)}};
  for (const fs::path& module : fs::directory_iterator(modules_folder)) {
    files.push_back({"modules" / module.filename(), sys::read_file(module)});
  }
  return make_cpio({"modules"}, files);
}

}  // namespace paddock::image
