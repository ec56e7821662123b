// The shells' scripts only pass the words on, so what they offer is always this program's own tree.
#include "cli/context.h"
#include "cli/parser/parser.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

// The first line of an answer says whether files fit too.
constexpr std::string_view kBashScript = R"sh(_paddock() {
  local line=${COMP_LINE:0:COMP_POINT} words answer
  # COMP_WORDS is split at colons too.
  read -ra words <<<"$line"
  [[ $line != *' ' ]] || words+=('')
  mapfile -t answer < <("${words[0]/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
  COMPREPLY=()
  [[ ${words[-1]} == "$2" ]] && COMPREPLY=("${answer[@]:1}")
  COMPREPLY=("${COMPREPLY[@]%%$'\t'*}")
  [[ ${COMPREPLY[0]-} != *: ]] || compopt -o nospace
  if [[ ${answer[0]-} == files ]]; then
    compopt -o filenames
    # Bash's own completion of files knows about quotes and spaces, but only steps in if nothing else fits.
    [[ -n $2 && ${#COMPREPLY[@]} == 0 ]] && compopt -o default && return
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2")
  fi
  [[ ${#COMPREPLY[@]} != 1 || ${COMPREPLY[0]} != sbx_*: ]] || compopt +o filenames
}
complete -F _paddock paddock
)sh";

constexpr std::string_view kZshScript = R"sh(#compdef paddock
_paddock() {
  local -a answer choices whole open
  answer=("${(@f)$(${(Q)~words[1]} __complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
  choices=("${(@)answer[2,-1]//:/\\:}")
  open=(${(M)choices:#*:$'\t'*})
  whole=(${choices:#*:$'\t'*})
  open=("${(@)open/$'\t'/:}") whole=("${(@)whole/$'\t'/:}")
  _describe paddock whole -- open -S ''
  [[ $answer[1] != files ]] || _files
  (( compstate[nmatches] ))
}
if [[ $funcstack[1] == _paddock ]]; then _paddock "$@"; else compdef _paddock paddock; fi
)sh";

constexpr std::string_view kFishScript = R"sh(function __paddock_complete
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    set -l answer ($words[1] __complete $words[2..] "$word" 2>/dev/null)
    string join \n -- $answer[2..]
    test "$answer[1]" = files; and __fish_complete_path "$word"
end
complete -c paddock -f -a '(__paddock_complete)'
)sh";

// What fits as an option's value, as its name or the name of its type tells.
void offer_values(const CLI::Option& option, Complete& result) {
  const std::string type = option.get_type_name();
  const std::string& name = option.get_single_name();
  if (const std::size_t brace = type.find('{'); brace != std::string::npos) {
    const std::string members = type.substr(brace + 1, type.find('}') - brace - 1);
    for (const std::string_view member : sys::split(members, ',')) result.choices.emplace_back(member, "");
  }
  result.takes_files = name == "paths" || name == "output" || name == "file" || name == "copy" ||
                       type == "FILE" || type == "IMAGE" || name == "folder";
  if (name == "paths") result.after_sandbox = ":";
  if (option.get_positional() && option.get_description().find("sandbox") != std::string::npos &&
      name.starts_with("id"))
    result.after_sandbox = "";
}

const CLI::App* find_subcommand(const CLI::App& command, const std::string& name) {
  const auto found = command.get_subcommands([&](const CLI::App* one) { return one->check_name(name); });
  return found.empty() ? nullptr : found[0];
}

const CLI::Option* positional_at(const CLI::App& command, std::size_t index) {
  const auto all = command.get_options([](const CLI::Option* option) { return option->get_positional(); });
  if (index < all.size()) return all[index];
  return !all.empty() && all.back()->get_items_expected_max() > 1 ? all.back() : nullptr;
}

}  // namespace

Complete complete(const CLI::App& app, std::span<const std::string> words) {
  Complete result{.word = words.empty() ? "" : words.back()};
  const CLI::App* command = &app;
  const CLI::Option* awaits_value = nullptr;
  std::size_t positionals = 0;
  for (const std::string& word : words.first(std::max<std::size_t>(words.size(), 1) - 1)) {
    if (word == "--") return result;
    if (std::exchange(awaits_value, nullptr) != nullptr) continue;
    if (word.size() > 1 && word[0] == '-') {
      const CLI::Option* option = command->get_option_no_throw(word);
      if (option != nullptr && option->get_items_expected_max() > 0) awaits_value = option;
    } else if (const CLI::App* subcommand = find_subcommand(*command, word)) {
      command = subcommand;
    } else if (positional_at(*command, positionals++) == nullptr) {
      return result;  // The guest's command has begun.
    }
  }
  if (awaits_value != nullptr) {
    offer_values(*awaits_value, result);
  } else if (result.word.starts_with('-')) {
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames())
        result.choices.emplace_back("--" + name, option->get_description());
    }
  } else if (const CLI::Option* positional = positional_at(*command, positionals)) {
    offer_values(*positional, result);
  } else {
    for (const CLI::App* subcommand : command->get_subcommands({}))
      result.choices.emplace_back(subcommand->get_name(), subcommand->get_description());
  }
  return result;
}

void add_completion_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("completion", "Print the script that completes words in a shell");
  const auto shell = std::make_shared<std::string>();
  command.add_option("shell", *shell, "The shell")->required()->check(CLI::IsMember({"bash", "zsh", "fish"}));
  command.final_callback([shell] {
    const std::map<std::string, std::string_view> scripts{
        {"bash", kBashScript}, {"zsh", kZshScript}, {"fish", kFishScript}};
    print(scripts.at(*shell));
    throw CLI::Success();
  });
}

}  // namespace paddock::cli
