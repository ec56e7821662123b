#include "cli/template_build.h"

#include <boost/json/stream_parser.hpp>

#include "cli/build_context.h"
#include "cli/build_job.h"
#include "cli/output.h"
#include "cli/policy.h"
#include "cli/uploader.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

// In the form of a key, so that a recipe can be checked before its files are read.
constexpr const char* kUploadToCome = "to-come-00000000000000000000000000000000";

// One with no value, and no variable of that name, keeps the Dockerfile's default.
void add_build_arguments(const std::vector<std::string>& flags, model::Environment& arguments) {
  for (const std::string& flag : flags) {
    const std::size_t equals = flag.find('=');
    const char* value = equals == std::string::npos ? std::getenv(flag.c_str()) : &flag[equals + 1];
    if (value != nullptr) arguments[flag.substr(0, equals)] = value;
  }
}

// People write these files, so an error has its line.
json::value parse_written_json(std::string_view text) {
  json::stream_parser parser;
  boost::system::error_code error;
  const std::size_t used = parser.write(text.data(), text.size(), error);
  if (!error) parser.finish(error);
  if (!error) return parser.release();
  throw Error(ErrorKind::invalid, "line {} is not valid JSON in UTF-8: {}",
              std::ranges::count(text.substr(0, used), '\n') + 1, error.message());
}

model::Recipe read_recipe(const fs::path& file) {
  const std::string text = sys::read_file(file);
  try {
    model::Recipe recipe = model::parse_recipe(parse_written_json(sys::without_byte_order_mark(text)));
    if (auto& from = recipe.origin.from_dockerfile; from && from->upload.empty())
      from->upload = kUploadToCome;
    for (model::Step& step : recipe.steps) {
      if (step.copy && step.copy->upload.empty()) step.copy->upload = kUploadToCome;
    }
    model::validate(recipe);
    return recipe;
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid, "{}: {}", file.native(), error.what());
  }
}

// What the command line asks for, and the uploads that it takes.
class BuildPlan {
 public:
  explicit BuildPlan(const TemplateBuild& options) : files_(options.folder) {
    const std::optional<fs::path> recipe_file =
        options.recipe ? fs::path(*options.recipe) : files_.usual_recipe();
    auto& from = recipe_.origin.from_dockerfile;
    if (recipe_file && !options.dockerfile) {
      recipe_ = read_recipe(*recipe_file);
      if (from) dockerfile_ = files_.folder() / from->file;
    } else {
      dockerfile_ = options.dockerfile ? fs::path(*options.dockerfile) : files_.usual_dockerfile();
      from.emplace().upload = kUploadToCome;
    }
    if (from) {
      add_build_arguments(options.arguments, from->args);
      if (options.target) from->target = options.target;
    } else if (options.target || !options.arguments.empty()) {
      throw Error(ErrorKind::invalid, "--build-arg and --target are for a Dockerfile, and {} is a recipe",
                  recipe_file.value().native());
    }
    if (options.start)
      recipe_.steps.emplace_back().set_runtime.emplace().apps = {{*options.start, options.ready}};
    model::validate(recipe_);
  }

  Task<> upload(Uploader& uploader) {
    if (auto& from = recipe_.origin.from_dockerfile; from && from->upload == kUploadToCome) {
      from->file = BuildContext::place_of(dockerfile_);
      from->upload = co_await uploader.send_tree(files_.folder(), files_.for_dockerfile(dockerfile_));
    }
    for (std::size_t number = 0; model::Step & step : recipe_.steps) {
      ++number;
      if (!step.copy || step.copy->upload != kUploadToCome) continue;
      bool matched = false;
      step.copy->upload =
          co_await uploader.send_tree(files_.folder(), files_.for_copy(step.copy->source, matched));
      if (matched) continue;
      throw Error(
          ErrorKind::invalid,
          "the recipe's step {}: nothing in {} matches {}, apart from what is ignored or behind a link",
          number, sys::quote(files_.folder().native()), sys::quote(step.copy->source));
    }
  }

  const model::Recipe& recipe() const { return recipe_; }

 private:
  BuildContext files_;
  fs::path dockerfile_;
  model::Recipe recipe_;
};

}  // namespace

Task<std::string> build_template(Context& context, ApiClient& api, TemplateBuild options) {
  const BuildTarget target = BuildTarget::parse(options.name, options.tags);
  BuildPlan plan(options);
  const json::value policy = co_await policy_from(api, options.network);
  Uploader uploader(context, api);
  const std::function<std::string()> status = [&uploader] {
    return fmt::format("reading the files ({} sent)", size_text(uploader.bytes_sent()));
  };
  co_await with_status(context, plan.upload(uploader), status);
  if (uploader.bytes_sent() > 0) tell(fmt::format("sent {} of files", size_text(uploader.bytes_sent())));
  http::ClientRequest request =
      build_request(api, target, plan.recipe(), options.size, options.force, policy);
  if (options.detach) co_return tame(text_at(co_await api.send(std::move(request)), "job_id"));
  BuildJob job(context, api);
  co_return co_await job.run(std::move(request));
}

}  // namespace paddock::cli
