// The body that starts a build, and the names of templates.
#include <cstdlib>

#include "api/e2b/build_request.h"
#include "api/e2b/template_names.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace e2b = paddock::api::e2b;
  const std::string text(reinterpret_cast<const char*>(data), size);
  e2b::TemplateName::parse(text);
  e2b::built_in_for_image(text);

  // Random bytes are seldom a step, so they are also tried as a step's arguments.
  const paddock::json::object copy{
      {"type", "COPY"}, {"args", paddock::json::array{text, "/"}}, {"filesHash", std::string(64, 'a')}};
  for (const bool is_whole : {false, true}) {
    try {
      paddock::json::value body = {{"fromTemplate", "base"}, {"steps", paddock::json::array{copy}}};
      if (is_whole) body = paddock::sys::parse_json(text);
      if (!body.is_object()) continue;
      const paddock::model::Recipe recipe = e2b::parse_build_start(body.get_object()).recipe;
      paddock::model::validate(recipe);
      for (const paddock::model::Step& step : recipe.steps) {
        if (step.copy && ("/" + step.copy->source + "/").find("/../") != std::string::npos) std::abort();
      }
    } catch (const paddock::Error& error) {
      if (error.kind() == paddock::ErrorKind::internal) std::abort();
    }
  }
  return 0;
}
