// The small parsers that clients reach.

#include "control/build/steps.h"
#include "http/sse.h"
#include "model/limits.h"
#include "sys/crypto.h"
#include "sys/ids.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace model = paddock::model;
  namespace sys = paddock::sys;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  if (const auto duration = model::parse_duration(text); duration && duration->count() <= 0) std::abort();
  if (const auto ref = model::parse_template_ref(text); ref && ref->name.find('/') != std::string::npos)
    std::abort();
  sys::decode<std::string>(sys::encode(sys::quote(text, 9)));
  sys::decode_base64(text);
  sys::from_hex(text);
  sys::is_id(text, "sbx_");
  paddock::http::SseParser().feed(text);
  paddock::control::BuildLog().add_output(text);
  paddock::control::expand_variables(text, {{"A", "b"}});
  try {
    model::validate(model::parse_recipe(sys::parse_json(text)));
  } catch (const paddock::Error& error) {
    sys::decode<std::string>(sys::encode(std::string(error.what())));
  }
  try {
    model::validate(sys::decode<model::Command>(text));
    model::validate(sys::decode<model::SandboxRequest>(text));
  } catch (const paddock::Error& error) {
    sys::decode<std::string>(sys::encode(std::string(error.what())));
  }
  return 0;
}
