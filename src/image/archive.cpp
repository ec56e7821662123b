#include "image/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include "sys/error.h"

namespace paddock::image {
namespace {

using Handle = std::unique_ptr<archive, int (*)(archive*)>;

template <class Result>
Result check_archive(Result result, archive* handle, std::string_view action) {
  if (result >= ARCHIVE_WARN) return result;
  const char* cause = archive_error_string(handle);
  throw Error(ErrorKind::invalid, "cannot {}: {}", action, cause != nullptr ? cause : "damaged data");
}

std::string_view read_data(archive* handle, std::span<char> buffer) {
  const auto count = archive_read_data(handle, buffer.data(), buffer.size());
  if (count < 0) check_archive(ARCHIVE_FATAL, handle, "read an archive's data");
  return {buffer.data(), static_cast<std::size_t>(count)};
}

}  // namespace

TarReader::TarReader(Source source)
    : source_(std::move(source)), archive_(archive_read_new(), archive_read_free) {
  archive_read_support_format_tar(archive_.get());
  const auto pull = [](archive* handle, void* self, const void** data) -> la_ssize_t {
    try {
      const std::string_view bytes = static_cast<TarReader*>(self)->source_();
      *data = bytes.data();
      return std::ssize(bytes);
    } catch (const std::exception& error) {
      archive_set_error(handle, EIO, "%s", error.what());
      return ARCHIVE_FATAL;
    }
  };
  archive_read_support_format_empty(archive_.get());
  check_archive(archive_read_open(archive_.get(), this, nullptr, pull, nullptr), archive_.get(),
                "open an archive");
}

archive_entry* TarReader::next() {
  archive_entry* entry = nullptr;
  const int result =
      check_archive(archive_read_next_header(archive_.get(), &entry), archive_.get(), "read an archive");
  return result == ARCHIVE_EOF ? nullptr : entry;
}

std::string_view TarReader::read(std::span<char> buffer) { return read_data(archive_.get(), buffer); }

std::string decompress(std::string_view data) {
  const Handle handle(archive_read_new(), archive_read_free);
  archive_read_support_filter_xz(handle.get());
  archive_read_support_filter_zstd(handle.get());
  archive_read_support_format_raw(handle.get());
  archive_entry* entry = nullptr;
  check_archive(archive_read_open_memory(handle.get(), data.data(), data.size()), handle.get(), "decompress");
  check_archive(archive_read_next_header(handle.get(), &entry), handle.get(), "decompress");
  std::string result;
  std::string buffer(kMiB, '\0');
  for (auto part = read_data(handle.get(), buffer); !part.empty(); part = read_data(handle.get(), buffer)) {
    result.append(part);
  }
  return result;
}

std::string make_cpio(const std::vector<std::string>& folders, const std::vector<CpioFile>& files) {
  const sys::Fd output = sys::make_memory_file("cpio");
  const Handle handle(archive_write_new(), archive_write_free);
  archive_write_set_format_cpio_newc(handle.get());
  check_archive(archive_write_open_fd(handle.get(), output.get()), handle.get(), "begin an archive");
  const auto add = [&](const std::string& path, unsigned type, std::string_view content) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                         archive_entry_free);
    archive_entry_set_pathname(entry.get(), path.c_str());
    archive_entry_set_mode(entry.get(), type | 0755);
    archive_entry_set_nlink(entry.get(), 1);
    archive_entry_set_size(entry.get(), std::ssize(content));
    check_archive(archive_write_header(handle.get(), entry.get()), handle.get(), "write an archive");
    check_archive(archive_write_data(handle.get(), content.data(), content.size()), handle.get(),
                  "write an archive");
  };
  for (const std::string& folder : folders) add(folder, AE_IFDIR, "");
  for (const auto& [path, content] : files) add(path, AE_IFREG, content);
  check_archive(archive_write_close(handle.get()), handle.get(), "finish an archive");
  return sys::read_file(sys::path_of(output));
}

}  // namespace paddock::image
