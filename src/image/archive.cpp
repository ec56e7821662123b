#include "image/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <clocale>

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
  archive_read_support_format_empty(archive_.get());
  const auto pull = [](archive* /*handle*/, void* opaque, const void** data) -> la_ssize_t {
    auto& self = *static_cast<TarReader*>(opaque);
    try {
      const std::string_view bytes = self.pull();
      *data = bytes.data();
      return std::ssize(bytes);
    } catch (...) {
      self.source_error_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  check(archive_read_open(archive_.get(), this, nullptr, pull, nullptr));
}

// umoci's layers stop at the last byte of their last file, and container engines take them.
std::string_view TarReader::pull() {
  static constexpr std::array<char, 512> kPadding{};
  std::string_view bytes = source_();
  if (bytes.empty() && pulled_ == content_end_) bytes = {kPadding.data(), -pulled_ % kPadding.size()};
  pulled_ += bytes.size();
  return bytes;
}

archive_entry* TarReader::next() {
  // In a UTF-8 locale, libarchive would normalise names. In this one it warns, and leaves them as they are.
  static const locale_t kPlainLocale = ::newlocale(LC_ALL_MASK, "C", nullptr);
  const locale_t usual = ::uselocale(kPlainLocale);
  archive_entry* entry = nullptr;
  const int result = archive_read_next_header(archive_.get(), &entry);
  ::uselocale(usual);
  check(result == ARCHIVE_WARN && archive_errno(archive_.get()) == EILSEQ ? ARCHIVE_OK : result);
  if (result == ARCHIVE_EOF) return nullptr;
  content_end_ =
      static_cast<std::uint64_t>(archive_filter_bytes(archive_.get(), 0)) + archive_entry_size(entry);
  return entry;
}

std::string_view TarReader::read(std::span<char> buffer) {
  const auto count = archive_read_data(archive_.get(), buffer.data(), buffer.size());
  check(count);
  return {buffer.data(), static_cast<std::size_t>(count)};
}

void TarReader::check(std::int64_t result) {
  if (source_error_) std::rethrow_exception(source_error_);
  if (result < 0) check_archive(ARCHIVE_FATAL, archive_.get(), "read it as a tar archive");
}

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

ArchiveWriter::ArchiveWriter(const sys::Fd& output, Format format)
    : archive_(archive_write_new(), archive_write_free) {
  archive_write_set_format(
      archive_.get(), format == Format::tar ? ARCHIVE_FORMAT_TAR_GNUTAR : ARCHIVE_FORMAT_CPIO_SVR4_NOCRC);
  check_archive(archive_write_open_fd(archive_.get(), output.get()), archive_.get(), "begin an archive");
}

void ArchiveWriter::add(const std::string& path, unsigned mode, std::string_view content) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  archive_entry_set_pathname(entry.get(), path.c_str());
  archive_entry_set_mode(entry.get(), mode);
  archive_entry_set_nlink(entry.get(), 1);
  archive_entry_set_size(entry.get(), std::ssize(content));
  archive* handle = archive_.get();
  check_archive(archive_write_header(handle, entry.get()), handle, "write an archive");
  check_archive(archive_write_data(handle, content.data(), content.size()), handle, "write an archive");
}

void ArchiveWriter::finish() {
  check_archive(archive_write_close(archive_.get()), archive_.get(), "finish an archive");
}

std::string make_cpio(const std::vector<std::string>& folders, const std::vector<CpioFile>& files) {
  const sys::Fd output = sys::make_memory_file("cpio");
  ArchiveWriter cpio(output, ArchiveWriter::Format::cpio);
  for (const std::string& folder : folders) cpio.add(folder, AE_IFDIR | 0755, "");
  for (const auto& [path, content] : files) cpio.add(path, AE_IFREG | 0755, content);
  cpio.finish();
  return sys::read_file(sys::path_of(output));
}

}  // namespace paddock::image
