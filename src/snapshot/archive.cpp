#include "snapshot/archive.h"

#include "blob/compression.h"
#include "sys/workers.h"

namespace paddock::snapshot {
namespace {

constexpr std::string_view kArchiveMagic = "paddock-snapshot ";
constexpr std::string_view kArchivePreamble = "paddock-snapshot 1\n";
constexpr std::size_t kMaxRecordData = kMiB;
constexpr std::size_t kMaxRecordSize = 2 * kMiB;
constexpr std::size_t kPartsAtOnce = 8;

enum class RecordType : std::uint8_t { header = 1, data, end };

struct [[gnu::packed]] RecordHead {
  RecordType type;
  std::uint32_t size;
};

struct [[gnu::packed]] DataHead {
  std::uint16_t file;
  std::uint64_t offset;
};

template <class Head>
std::string bytes_of(const Head& head) {
  return {reinterpret_cast<const char*>(&head), sizeof head};
}

template <class Head>
Head head_of(std::string_view bytes) {
  Head head{};
  bytes.copy(reinterpret_cast<char*>(&head), sizeof head);
  return head;
}

std::string record(RecordType type, const std::string& payload) {
  return bytes_of(RecordHead{type, static_cast<std::uint32_t>(payload.size())}) + payload;
}

std::string seal_of(const std::string& digest, std::string_view signing_key) {
  return digest + sys::hmac_sha256(signing_key, digest);
}

[[noreturn]] void refuse_archive(std::string_view why) {
  throw Error(ErrorKind::invalid, "the snapshot's file is damaged: {}", why);
}

}  // namespace

ArchiveWriter::ArchiveWriter(model::Snapshot snapshot, std::string signing_key)
    : header_{std::move(snapshot), {}}, signing_key_(std::move(signing_key)) {}

void ArchiveWriter::add_file(ArchivedFile file, std::vector<Part> parts) {
  for (Part& part : parts) parts_.emplace_back(header_.files.size(), std::move(part));
  header_.files.push_back(std::move(file));
}

std::vector<ArchiveWriter::Part> ArchiveWriter::parts_of(const sys::Extents& extents,
                                                         const sys::Reader& read) {
  std::vector<Part> parts;
  for (sys::Extents& window : sys::split_every(kMaxRecordData, extents)) {
    parts.emplace_back([window = std::move(window), read](const sys::Writer& write) {
      for (const sys::Extent& extent : window) {
        std::string data(extent.length, '\0');
        read(extent.offset, data);
        write(extent.offset, data);
      }
    });
  }
  return parts;
}

std::string ArchiveWriter::next() {
  std::string bytes;
  if (stage_ == Stage::header) {
    bytes = std::string(kArchivePreamble) + record(RecordType::header, sys::encode(header_));
    stage_ = Stage::data;
  }
  std::vector<std::string> records(std::min(kPartsAtOnce, parts_.size()));
  sys::for_each_in_parallel(records.size(), [&](std::size_t index) {
    parts_[index].second([&](std::uint64_t offset, std::string_view data) {
      records[index] +=
          record(RecordType::data, bytes_of(DataHead{parts_[index].first, offset}) + blob::compress(data));
    });
  });
  for (const std::string& some : records) {
    bytes += some;
    parts_.pop_front();
  }
  if (stage_ == Stage::done) return bytes;
  digest_.add(bytes);
  if (parts_.empty()) {
    bytes += record(RecordType::end, seal_of(digest_.finish_hex(), signing_key_));
    stage_ = Stage::done;
  }
  return bytes;
}

void ArchiveReader::feed(std::string_view bytes) {
  buffer_ += bytes;
  std::string_view rest = buffer_;
  for (std::size_t used = 1; used > 0 && !rest.empty(); rest.remove_prefix(used)) {
    if (is_signed_) refuse_archive("it goes on after its end");
    used = has_preamble_ ? read_record(rest) : read_preamble(rest);
    if (!is_signed_) digest_.add(rest.substr(0, used));
  }
  buffer_.erase(0, buffer_.size() - rest.size());
}

std::size_t ArchiveReader::read_preamble(std::string_view bytes) {
  if (bytes.size() < kArchivePreamble.size()) return 0;
  if (!bytes.starts_with(kArchiveMagic))
    throw Error(ErrorKind::invalid, "this is not a file that `paddock snapshot export` wrote");
  if (!bytes.starts_with(kArchivePreamble))
    throw Error(ErrorKind::invalid, "the snapshot's file has a later format (upgrade Paddock)");
  has_preamble_ = true;
  return kArchivePreamble.size();
}

std::size_t ArchiveReader::read_record(std::string_view bytes) {
  if (bytes.size() < sizeof(RecordHead)) return 0;
  const auto head = head_of<RecordHead>(bytes);
  if (head.size > kMaxRecordSize) refuse_archive("a record is too large");
  if (bytes.size() < sizeof head + head.size) return 0;
  const std::string_view payload = bytes.substr(sizeof head, head.size);

  if (head.type == RecordType::header && !header_) {
    try {
      header_ = sys::decode<ArchiveHeader>(payload);
    } catch (const Error& error) {
      refuse_archive(error.what());
    }
    received_.resize(header_->files.size());
    listener_.on_header(*header_);
  } else if (head.type == RecordType::data && header_) {
    read_data(payload);
  } else if (head.type == RecordType::end && header_) {
    const std::string digest = digest_.finish_hex();
    if (!payload.starts_with(digest)) refuse_archive("its checksum is wrong");
    is_signed_ = sys::equal_in_constant_time(payload, seal_of(digest, signing_key_));
  } else {
    refuse_archive("a record is out of place");
  }
  return sizeof head + head.size;
}

void ArchiveReader::read_data(std::string_view payload) {
  if (payload.size() < sizeof(DataHead)) refuse_archive("a record is too small");
  const auto head = head_of<DataHead>(payload);
  const std::optional<std::string> data = blob::decompress(payload.substr(sizeof head), kMaxRecordData);
  if (head.file >= received_.size() || !data || data->empty()) refuse_archive("a record cannot be read");
  const std::uint64_t size = header_->files[head.file].size;
  // In whole pages, as that is what a record can cost on disk.
  received_[head.file] += (data->size() + sys::kPageSize - 1) / sys::kPageSize;
  if (head.offset > size || data->size() > size - head.offset ||
      received_[head.file] > size / sys::kPageSize + 1)
    refuse_archive("a file has more data than its size");
  listener_.on_data(head.file, head.offset, *data);
}

bool ArchiveReader::finish() const {
  if (!is_signed_) refuse_archive("it ends too soon");
  return *is_signed_;
}

}  // namespace paddock::snapshot
