#include "cli/image_source.h"

#include <sys/stat.h>

#include "node/image_reference.h"
#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

bool is_among(std::string_view word, std::string_view list) {
  return std::ranges::count(sys::split(list, ' '), word) > 0;
}

bool is_oci_layout(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path / "oci-layout", ignored);
}

// A file that merely has an image's name, such as a script `node`, must not stand in for the image.
bool is_meant_as_path(const std::string& text) {
  const fs::path path = text.substr(0, text.find(':'));
  return text.starts_with('.') || text.starts_with('/') || (path == text && is_oci_layout(path)) ||
         is_among(path.extension().native(), ".tar .tgz .gz .zst .xz .bz2 .oci");
}

// PATH[:NAME], where either may have colons.
ImageSource local_source(std::string transport, const std::string& text) {
  std::size_t end = text.size();
  for (std::error_code error; !fs::exists(text.substr(0, end), error);) {
    end = end == 0 ? std::string::npos : text.rfind(':', end - 1);
    if (end == std::string::npos)
      throw Error::system(error ? error.value() : ENOENT, "read " + sys::quote(text));
  }
  ImageSource source{std::move(transport), fs::canonical(text.substr(0, end)),
                     text.substr(std::min(end + 1, text.size()))};
  if (!source.transport.empty() || fs::is_regular_file(source.path)) return source;
  if (is_oci_layout(source.path)) {
    source.transport = "oci";
  } else if (fs::exists(source.path / "manifest.json") && fs::exists(source.path / "version")) {
    source.transport = "dir";
  } else {
    throw Error(
        ErrorKind::invalid,
        "{} is neither an image's archive nor an OCI layout (for a Dockerfile, use `paddock template build`)",
        sys::quote(text));
  }
  return source;
}

}  // namespace

ImageSource ImageSource::parse(const std::string& text) {
  if (const std::size_t colon = text.find(':'); colon != std::string::npos) {
    const std::string transport = text.substr(0, colon);
    const std::string rest = text.substr(colon + 1);
    if (is_among(transport, "oci oci-archive docker-archive dir")) return local_source(transport, rest);
    if (is_among(transport, "docker-daemon containers-storage")) return {transport, {}, rest};
  }
  if (is_meant_as_path(text)) return local_source("", text);
  return {"docker", {}, node::ImageReference::parse(text).text()};
}

std::string ImageSource::text() const {
  if (!path.empty()) return sys::as_utf8(path.native() + (name.empty() ? "" : ":") + name);
  return transport == "docker" ? name : sys::as_utf8(transport + ":" + name);
}

std::string ImageSource::template_name() const {
  const std::string whole = text();
  std::string words = sys::to_lower(whole.substr(whole.rfind('/') + 1)).substr(0, 40);
  std::ranges::replace_if(words, [](char c) { return !sys::is_word({&c, 1}, "._"); }, '-');
  return fmt::format("image-{}-{}", words, sys::sha256_hex(path.native() + whole).substr(0, 12));
}

std::string ImageSource::description() const {
  if (path.empty()) return "Imported from " + text();
  // Blobs are named by their content, so in a folder only the file that lists them can change the image.
  const fs::path list = path / (transport == "oci" ? "index.json" : "manifest.json");
  std::string state;
  if (fs::is_directory(path)) {
    state = sys::read_file(list);
  } else {
    struct stat status{};
    sys::check(::stat(path.c_str(), &status), "examine {}", path.native());
    state = fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                        status.st_ctim.tv_nsec);
  }
  return fmt::format("Imported from {} (version {})", text(), sys::sha256_hex(state).substr(0, 16));
}

}  // namespace paddock::cli
