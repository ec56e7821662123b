#include "image/decompressor.h"

#include <isa-l/igzip_lib.h>
#include <zstd.h>

#include "sys/error.h"

namespace paddock::image {
namespace {

constexpr std::size_t kPieceSize = 256 * kKiB;

class LayerFile {
 public:
  explicit LayerFile(const sys::Fd& file) : file_(file) {}

  // Empty at the end.
  std::span<char> peek() {
    if (unread_.empty()) {
      const auto count = sys::check(::pread(file_.get(), buffer_.data(), buffer_.size(), offset_), "read it");
      offset_ += count;
      unread_ = std::span(buffer_).first(count);
    }
    return unread_;
  }
  void drop(std::size_t count) { unread_ = unread_.subspan(count); }

 private:
  const sys::Fd& file_;
  std::string buffer_ = std::string(kPieceSize, '\0');
  std::span<char> unread_;
  off_t offset_ = 0;
};

// What one call of a decoder did. A file may have many frames.
struct Decoded {
  std::size_t taken = 0;
  std::size_t made = 0;
  bool ends_frame = false;
};

// With ISA-L, which takes about half of zlib's time.
class GzipDecoder {
 public:
  Decoded decode(std::span<char> input, std::span<char> output) {
    if (between_frames_) {
      if (input.front() == 0) return {1, 0, true};  // Padding, as gzip allows it.
      isal_inflate_init(&state_);
      state_.crc_flag = ISAL_GZIP_NO_HDR_VER;
      isal_gzip_header_init(&header_);
      between_frames_ = false;
      in_header_ = true;
    }
    state_.next_in = reinterpret_cast<std::uint8_t*>(input.data());
    state_.avail_in = input.size();
    state_.next_out = reinterpret_cast<std::uint8_t*>(output.data());
    state_.avail_out = output.size();
    // isal_inflate could read the header, but forgets its flags when it comes in two pieces.
    const int result = in_header_ ? isal_read_gzip_header(&state_, &header_) : isal_inflate(&state_);
    if (result == ISAL_INCORRECT_CHECKSUM) throw Error(ErrorKind::invalid, "its gzip checksum is wrong");
    if (result < 0) throw Error(ErrorKind::invalid, "its gzip data is damaged");
    in_header_ = in_header_ && result != ISAL_DECOMP_OK;
    between_frames_ = state_.block_state == ISAL_BLOCK_FINISH;
    return {input.size() - state_.avail_in, output.size() - state_.avail_out, between_frames_};
  }

 private:
  inflate_state state_{};
  isal_gzip_header header_{};
  bool between_frames_ = true;
  bool in_header_ = false;
};

class ZstdDecoder {
 public:
  Decoded decode(std::span<char> input, std::span<char> output) {
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const std::size_t result = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_isError(result) != 0)
      throw Error(ErrorKind::invalid, "its zstd data is damaged: {}", ZSTD_getErrorName(result));
    return {from.pos, to.pos, result == 0};
  }

 private:
  std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

template <class Decoder>
TarReader::Source decode_with(const std::shared_ptr<LayerFile>& file) {
  return [file, decoder = std::make_shared<Decoder>(), output = std::string(kPieceSize, '\0'),
          may_end = false]() mutable -> std::string_view {
    for (;;) {
      const std::span<char> input = file->peek();
      if (input.empty() && may_end) return {};
      const Decoded step = decoder->decode(input, output);
      file->drop(step.taken);
      may_end = step.ends_frame;
      if (step.made > 0) return {output.data(), step.made};
      if (input.empty() && !may_end) throw Error(ErrorKind::invalid, "it is cut short");
    }
  };
}

}  // namespace

TarReader::Source decompressed(const sys::Fd& file) {
  const auto input = std::make_shared<LayerFile>(file);
  const std::span<char> first = input->peek();
  const std::string_view start(first.data(), first.size());
  if (start.starts_with("\x1f\x8b\x08")) return decode_with<GzipDecoder>(input);
  const bool is_skippable_frame =
      start.size() > 4 && (start[0] & 0xf0) == 0x50 && start.substr(1, 3) == "*M\x18";
  if (start.starts_with("\x28\xb5\x2f\xfd") || is_skippable_frame) return decode_with<ZstdDecoder>(input);
  return [input] {
    const std::span<char> piece = input->peek();
    input->drop(piece.size());
    return std::string_view(piece.data(), piece.size());
  };
}

}  // namespace paddock::image
