#include "model/recipe.h"

#include "model/limits.h"
#include "sys/files.h"
#include "sys/text.h"

namespace paddock::model {
namespace {

constexpr std::size_t kMaxSteps = 256;
constexpr std::size_t kMaxImageLayers = 256;
constexpr std::size_t kMaxApps = 16;
constexpr std::size_t kMaxPackages = 1024;

void require_of_recipe(bool holds, std::string_view rule) {
  if (!holds) throw Error(ErrorKind::invalid, "{}", rule).with("field", "recipe");
}

// `understood` is what became of `source`, and has every key that means something.
void refuse_unknown_keys(const json::value& source, const json::value& understood, std::string_view field) {
  if (source.is_array()) {
    for (std::size_t i = 0; i < source.get_array().size(); ++i)
      refuse_unknown_keys(source.get_array()[i], understood.at(i), field);
  }
  if (!source.is_object()) return;
  for (const auto& item : source.get_object()) {
    const json::value* known = understood.as_object().if_contains(item.key());
    if (known == nullptr) {
      throw Error(ErrorKind::wrong_shape, "`{}` has a key {} that means nothing there", field,
                  sys::quote(item.key()));
    }
    refuse_unknown_keys(item.value(), *known, item.key());
  }
}

template <class Choice>
void require_one_choice(const Choice& choice) {
  std::vector<std::string_view> names;
  int count = 0;
  boost::mp11::mp_for_each<sys::Members<Choice>>([&](auto member) {
    if constexpr (sys::Optional<std::remove_cvref_t<decltype(choice.*member.pointer)>>) {
      names.emplace_back(member.name);
      count += (choice.*member.pointer).has_value() ? 1 : 0;
    }
  });
  require_of_recipe(count == 1, fmt::format("it needs exactly one of {}", fmt::join(names, ", ")));
}

// What a program will get as an argument, and must not take for an option.
void require_argument(std::string_view text, std::string_view what) {
  const bool is_plain = std::ranges::none_of(text, [](unsigned char c) { return c < ' '; });
  require_of_recipe(
      !text.empty() && text.size() <= 4096 && text[0] != '-' && is_plain,
      fmt::format("{} must have 1 to 4096 bytes, no control characters and no `-` first", what));
}

void require_inside(std::string_view path, std::string_view what) {
  require_argument(path, what);
  require_of_recipe(path[0] != '/' && std::ranges::count(sys::split(path, '/'), "..") == 0,
                    fmt::format("{} must be a path inside the upload", what));
}

void validate_script(const std::string& script, const std::optional<std::string>& user,
                     const std::optional<std::string>& workdir = {}) {
  require_of_recipe(!sys::trim(script).empty() && script.size() <= 100 * kKiB,
                    "a command must have from 1 byte to 100 KiB");
  validate(Command{.argv = {script}, .cwd = workdir, .user = user});
}

void validate_origin(const RecipeOrigin& origin) {
  require_one_choice(origin);
  if (origin.from_template) {
    require_of_recipe(parse_template_ref(origin.from_template->base).has_value(),
                      "`base` must be NAME, NAME:TAG or NAME@sha256:DIGEST");
  }
  if (const auto& image = origin.from_oci_image) {
    require_argument(image->reference, "`reference`");
    require_of_recipe(image->username.has_value() == image->password.has_value(),
                      "`username` and `password` go together");
  }
  if (origin.from_uploaded_image) validate(*origin.from_uploaded_image);
  if (const auto& dockerfile = origin.from_dockerfile) {
    validate_upload_key(dockerfile->upload);
    require_inside(dockerfile->file, "`file`");
    validate(Command{.argv = {"args"}, .env = dockerfile->args});
    if (dockerfile->target) require_argument(*dockerfile->target, "`target`");
  }
}

void validate_copy(const CopyStep& copy) {
  validate_upload_key(copy.upload);
  require_inside(copy.source, "`source`");
  require_argument(copy.target, "`target`");
  if (copy.owner) require_argument(*copy.owner, "`owner`");
  const std::string mode = copy.mode.value_or("0");
  require_of_recipe(
      !mode.empty() && mode.size() <= 5 && mode.find_first_not_of("01234567") == std::string::npos,
      "`mode` must be octal, such as \"755\"");
}

void validate_names(const std::vector<std::string>& names, std::string_view what) {
  require_of_recipe(!names.empty() && names.size() <= kMaxPackages,
                    fmt::format("it needs from 1 to {} {}s", kMaxPackages, what));
  for (const std::string& name : names) require_argument(name, fmt::format("a {}", what));
  validate(Command{.argv = names});
}

void validate_step(const Step& step) {
  require_one_choice(step);
  if (step.run) validate_script(step.run->command, step.run->user);
  if (step.copy) validate_copy(*step.copy);
  if (step.env) validate(Command{.argv = {"vars"}, .env = step.env->vars});
  if (step.workdir) require_argument(step.workdir->path, "`path`");
  if (step.user) {
    require_argument(step.user->name, "`name`");
    require_of_recipe(step.user->name.size() <= 32 && sys::is_word(step.user->name, "._-"),
                      "a user's `name` has up to 32 letters, digits, `.`, `_` and `-`");
  }
  if (step.package_install) validate_names(step.package_install->packages, "package");
  if (step.playwright_install) validate_names(step.playwright_install->browsers, "browser");
  if (step.set_runtime) validate(step.set_runtime->apps);
}

}  // namespace

Recipe parse_recipe(const json::value& source) {
  Recipe recipe;
  sys::read_json(source, recipe, "recipe");
  refuse_unknown_keys(source, sys::to_json(recipe), "recipe");
  return recipe;
}

void validate(const Recipe& recipe) {
  require_of_recipe(recipe.steps.size() <= kMaxSteps,
                    fmt::format("a recipe may have up to {} steps", kMaxSteps));
  std::size_t number = 0;
  try {
    validate_origin(recipe.origin);
    while (number < recipe.steps.size()) validate_step(recipe.steps[number++]);
  } catch (const Error& error) {
    require_of_recipe(
        false, fmt::format("the recipe's {}: {}", number == 0 ? "origin" : fmt::format("step {}", number),
                           error.what()));
  }
}

void validate(const std::vector<App>& apps) {
  require_of_recipe(apps.size() <= kMaxApps, fmt::format("it may have up to {} apps", kMaxApps));
  for (const App& app : apps) {
    validate_script(app.start, app.user, app.workdir);
    if (app.ready) validate_script(*app.ready, app.user);
    require_of_recipe(app.ready_timeout_seconds >= 1 && app.ready_timeout_seconds <= 3600,
                      "`ready_timeout_seconds` must be from 1 to 3600");
  }
}

void validate(const ImageBlobs& image) {
  require_of_recipe(image.layers.size() <= kMaxImageLayers,
                    fmt::format("an image may have up to {} layers", kMaxImageLayers));
  require_of_recipe(is_digest(image.config) && std::ranges::all_of(image.layers, is_digest),
                    "an image's blobs must be named \"sha256:\" and 64 digits");
}

void validate(const Defaults& defaults) {
  // An image's variables may have names that no shell takes.
  validate(SandboxRequest{.template_ref = "any", .env = defaults.env});
  validate(Command{.argv = {"any"}, .cwd = defaults.workdir, .user = defaults.user});
}

bool is_digest(std::string_view text) {
  return text.size() == 71 && text.starts_with("sha256:") && sys::is_lower_hex(text.substr(7));
}

void validate_upload_key(std::string_view key) {
  const bool ends_in_hash = key.size() >= 32 && sys::is_lower_hex(key.substr(key.size() - 32));
  if (is_digest(key) || (ends_in_hash && key.size() <= 128 && sys::is_word(key, "-_"))) return;
  throw Error(
      ErrorKind::invalid,
      "an upload's key stands for its content in the cache, so it is \"sha256:\" and the digest, or a word "
      "that ends in 32 or more hexadecimal digits of a hash of yours")
      .with("field", "upload");
}

std::vector<std::string> uploads_of(const Recipe& recipe) {
  std::vector<std::string> keys;
  if (const auto& image = recipe.origin.from_uploaded_image) {
    keys = image->layers;
    keys.push_back(image->config);
  }
  if (recipe.origin.from_dockerfile) keys.push_back(recipe.origin.from_dockerfile->upload);
  for (const Step& step : recipe.steps) {
    if (step.copy) keys.push_back(step.copy->upload);
  }
  return keys;
}

}  // namespace paddock::model
