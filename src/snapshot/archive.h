#pragma once

#include <deque>

#include "model/snapshot.h"
#include "sys/crypto.h"
#include "sys/extents.h"

// A snapshot as one stream of bytes, which needs no key to read. docs/snapshots.md has the format.
namespace paddock::snapshot {

struct ArchivedFile {
  std::string name;
  std::uint64_t size = 0;
};
BOOST_DESCRIBE_STRUCT(ArchivedFile, (), (name, size))

struct ArchiveHeader {
  model::Snapshot snapshot;
  std::vector<ArchivedFile> files;
};
BOOST_DESCRIBE_STRUCT(ArchiveHeader, (), (snapshot, files))

// Makes the stream piece by piece, so that none of it has to be on disk.
class ArchiveWriter {
 public:
  // Produces a bounded amount of one file, in any order.
  using Part = std::function<void(const sys::Writer& write)>;

  ArchiveWriter(model::Snapshot snapshot, std::string signing_key);

  // All files are added before the first `next`. What no part writes is zeros.
  void add_file(ArchivedFile file, std::vector<Part> parts);
  static std::vector<Part> parts_of(const sys::Extents& extents, const sys::Reader& read);

  // Empty at the end. It blocks.
  std::string next();

 private:
  enum class Stage : std::uint8_t { header, data, done };

  ArchiveHeader header_;
  std::string signing_key_;
  std::deque<std::pair<std::uint16_t, Part>> parts_;
  sys::Sha256 digest_;
  Stage stage_ = Stage::header;
};

// Takes a stream that anybody may have made. It throws at the first byte that is wrong.
class ArchiveReader {
 public:
  struct Listener {
    // The files' names and sizes are for it to judge.
    std::function<void(const ArchiveHeader&)> on_header;
    std::function<void(std::size_t file, std::uint64_t offset, std::string_view data)> on_data;
  };

  ArchiveReader(Listener listener, std::string signing_key)
      : listener_(std::move(listener)), signing_key_(std::move(signing_key)) {}

  void feed(std::string_view bytes);
  // Throws unless the stream was whole. Returns whether `signing_key` signed it.
  bool finish() const;

 private:
  // Each returns how much of `bytes` it took, or zero if it needs more.
  std::size_t read_preamble(std::string_view bytes);
  std::size_t read_record(std::string_view bytes);
  void read_data(std::string_view payload);

  Listener listener_;
  std::string signing_key_;
  std::string buffer_;
  sys::Sha256 digest_;
  bool has_preamble_ = false;
  std::optional<ArchiveHeader> header_;
  std::vector<std::uint64_t> received_;  // For each file.
  std::optional<bool> is_signed_;        // Set at the end.
};

}  // namespace paddock::snapshot
