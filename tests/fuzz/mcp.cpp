// A client's messages, and a guest's bytes on their way to a model.

#include "api/mcp/protocol.h"
#include "api/mcp/text.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace mcp = paddock::api::mcp;
  namespace sys = paddock::sys;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const mcp::Message message = mcp::Message::parse(text);
  if (const auto answer = message.fault ? message.fault : mcp::answer_at_once(message))
    sys::parse_json(paddock::json::serialize(*answer));
  mcp::Capture capture;
  for (std::size_t i = 0; i < size % 16; ++i) capture.add(text);
  if (!sys::is_utf8(capture.show(""))) std::abort();
  return 0;
}
