#include "blob/compression.h"

#include <zstd.h>

#include <memory>

#include "sys/error.h"

namespace paddock::blob {

std::string compress(std::string_view data) {
  constexpr int kLevel = 1;  // As fast as a disk, on one or two cores.
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> kContext(ZSTD_createCCtx(),
                                                                                   ZSTD_freeCCtx);
  std::string frame(ZSTD_compressBound(data.size()), '\0');
  const std::size_t size =
      ZSTD_compressCCtx(kContext.get(), frame.data(), frame.size(), data.data(), data.size(), kLevel);
  if (ZSTD_isError(size) != 0)
    throw Error(ErrorKind::internal, "cannot compress: {}", ZSTD_getErrorName(size));
  frame.resize(size);
  return frame;
}

std::optional<std::string> decompress(std::string_view frame, std::size_t limit) {
  // Unknown and invalid sizes are the two largest numbers.
  const std::uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > limit) return std::nullopt;
  std::string data(size, '\0');
  if (ZSTD_decompress(data.data(), data.size(), frame.data(), frame.size()) != size) return std::nullopt;
  return data;
}

}  // namespace paddock::blob
