#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "sys/files.h"

struct archive;
struct archive_entry;

// Owners for libarchive's handles.
namespace paddock::image {

// Names come as the archive has them, whatever their encoding.
class TarReader {
 public:
  // Returns the next bytes of the archive, or none at its end.
  using Source = std::function<std::string_view()>;

  explicit TarReader(Source source);
  TarReader(const TarReader&) = delete;
  TarReader& operator=(const TarReader&) = delete;
  ~TarReader() = default;

  // Null after the last entry.
  archive_entry* next();
  // Fills `buffer` from the current entry, unless that ends first.
  std::string_view read(std::span<char> buffer);

 private:
  void check(std::int64_t result);

  std::string_view pull();

  Source source_;
  std::uint64_t pulled_ = 0;
  std::uint64_t content_end_ = 0;  // Of the current entry.
  std::exception_ptr source_error_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

// Takes xz, zstd, or data that is not compressed.
std::string decompress(std::string_view data);

// Of folders and regular files, all root's.
class ArchiveWriter {
 public:
  enum class Format : std::uint8_t { tar, cpio };

  ArchiveWriter(const sys::Fd& output, Format format);

  void add(const std::string& path, unsigned mode, std::string_view content);
  void finish();

 private:
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

struct CpioFile {
  std::string path;
  std::string content;
};

// In the format that Linux takes as an initramfs.
std::string make_cpio(const std::vector<std::string>& folders, const std::vector<CpioFile>& files);

}  // namespace paddock::image
