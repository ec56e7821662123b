// `logs`: what has happened to a sandbox, and in it.
#include <list>

#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

constexpr Duration kLogPollInterval = 1s;

std::string describe_command(const json::object& command) {
  std::vector<std::string> words;
  if (const json::value* argv = command.if_contains("command")) {
    for (const std::string& word : sys::from_json<std::vector<std::string>>(*argv))
      words.push_back(tame(word) == word ? shell_word(word) : tame(word));
  }
  const json::value* code = command.if_contains("exit_code");
  const std::string state = code != nullptr ? "exit " + json::serialize(*code) : text_at(command, "state");
  if (words.empty()) return text_at(command, "process_id") + " (its record in the guest is gone, or asleep)";
  return fmt::format("{}  ({})", fmt::join(words, " "), tame(state));
}

// The server keeps only the end of the console, so its beginning moves.
std::string_view new_part(std::string_view before, std::string_view now) {
  while (!now.starts_with(before)) before.remove_prefix(1);
  return now.substr(before.size());
}

class LogReader {
 public:
  LogReader(ApiClient& api, const Logs& options)
      : api_(api), options_(options), path_(sandbox_path(options.id)) {}

  Task<> run() {
    const ApiClient::EventHandler note = [this](const json::value& event) { note_event(event); };
    co_await api_.follow(path_ + "/lifecycle-events?follow=false", note);
    co_await look_into_guest();
    flush();
    if (!options_.follow) co_return;
    const ApiClient::EventHandler show = [this, seen = last_event_time_](const json::value& event) {
      if (text_at(event, "created_at") > seen) note_event(event);
      flush();
    };
    co_await sys::race(api_.follow(path_ + "/lifecycle-events", show), keep_looking());
  }

 private:
  struct Entry {
    std::string time;  // The console has none.
    const char* source;
    std::string text;
    json::value details;
  };

  bool wants(std::string_view source) const {
    return options_.sources.empty() || std::ranges::count(options_.sources, source) > 0;
  }

  void note_event(const json::value& event) {
    last_event_time_ = text_at(event, "created_at");
    if (wants("events")) entries_.push_back({last_event_time_, "event", describe_event(event), event});
  }

  Task<> keep_looking() {
    for (;; flush()) {
      co_await sys::sleep_until(after(kLogPollInterval));
      co_await look_into_guest();
    }
  }

  Task<> look_into_guest() {
    try {
      if (wants("commands")) co_await read_commands();
      if (wants("console")) co_await read_console();
    } catch (const Error& error) {
      // The events tell of a deletion, and are all that a viewer may read.
      const std::string_view code = error.detail("code");
      if (code != "not_found" && (code != "forbidden" || !options_.sources.empty())) throw;
    }
  }

  Task<> read_commands() {
    std::multimap<std::string, std::string, std::greater<>> newest_first;
    for (const char* kind : {"process", "terminal"}) {
      const json::value page =
          co_await api_.get(fmt::format("{}/sessions?kind={}&limit={}", path_, kind, options_.most_commands));
      for (const json::value& session : page.at("data").as_array()) {
        if (text_at(session, "state") != "pending")
          newest_first.emplace(text_at(session, "created_at"), text_at(session, "id"));
      }
    }
    while (newest_first.size() > options_.most_commands) newest_first.erase(std::prev(newest_first.end()));
    std::map<std::string, std::string> states;
    for (const auto& [time, id] : newest_first) {
      const std::string known = command_states_[id];
      states[id] = known;
      if (!known.empty() && known != "running") continue;
      const json::object command = co_await read_command(id);
      states[id] = text_at(command, "state");
      if (states[id] == known) continue;
      const std::string ended_at = text_at(command, "ended_at");
      entries_.push_back({known.empty() || ended_at.empty() ? time : ended_at, "command",
                          describe_command(command), command});
    }
    command_states_ = std::move(states);
  }

  Task<json::object> read_command(std::string id) {
    json::object command{{"process_id", id}, {"state", "unknown"}};
    try {
      const json::value process = co_await api_.get(fmt::format("{}/processes/{}?wake=false", path_, id));
      command = process.as_object();
      command.emplace("state", "running");
    } catch (const Error& error) {
      if (error.detail("code").empty() || error.detail("code") == "forbidden") throw;
    }
    co_return command;
  }

  Task<> read_console() {
    std::unique_ptr<http::Client> connection = api_.take_connection();
    co_await expect(*connection, api_.request("GET", path_ + "/console"), 200);
    std::string console = co_await connection->read_all(after(1min));
    api_.give_back(std::move(connection));
    if (options_.follow) console.resize(console.rfind('\n') + 1);  // The last line may be unfinished.
    if (console.empty()) co_return;
    for (std::string_view line : sys::split(new_part(console_, console), '\n')) {
      line = line.substr(0, line.find_last_not_of('\r') + 1);
      if (!line.empty()) entries_.push_back({"", "console", printable(line), nullptr});
    }
    console_ = std::move(console);
  }

  void flush() {
    entries_.sort([](const Entry& a, const Entry& b) {
      return !a.time.empty() && (b.time.empty() || a.time < b.time);
    });
    std::string lines;
    for (const auto& [time, source, text, details] : std::exchange(entries_, {})) {
      if (options_.json) {
        lines += json::serialize(json::object{{"time", time.empty() ? json::value() : json::value(time)},
                                              {"source", source},
                                              {"text", text},
                                              {"details", details}});
      } else {
        lines += fmt::format("{:<22}{:<9}{}", time.empty() ? "-" : short_time(time), source, text);
      }
      lines += "\n";
    }
    print(lines);
  }

  ApiClient& api_;
  const Logs& options_;
  std::string path_;
  std::list<Entry> entries_;
  std::string last_event_time_;
  std::map<std::string, std::string> command_states_;
  std::string console_;
};

}  // namespace

Task<int> execute(Context& context, Logs options) {
  ApiClient api(context.loop, require_server(context.paths));
  LogReader reader(api, options);
  co_return co_await interruptibly(context, reader.run());
}

}  // namespace paddock::cli
