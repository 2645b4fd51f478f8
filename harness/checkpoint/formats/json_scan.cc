#include "harness/checkpoint/formats/json_scan.h"

#include "harness/checkpoint/formats/bounds.h"
#include "harness/core/base/json.h"

namespace shardcheck {
namespace {

class JsonScanner : public Json::json_sax_t {
 public:
  JsonScanner(std::string_view what, const std::function<void(const JsonItem&)>& visit)
      : what_(what), visit_(visit) {}

  bool null() override { return Visit({path_, Type::kOther}); }
  bool boolean(bool) override { return null(); }
  bool binary(Json::binary_t&) override { return null(); }
  bool number_integer(int64_t value) override {
    return Visit({path_, Type::kInteger, {}, value, static_cast<double>(value)});
  }
  bool number_unsigned(uint64_t value) override {
    if (value > INT64_MAX) return number_float(static_cast<double>(value), "");
    return number_integer(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string&) override {
    return Visit({path_, Type::kReal, {}, 0, value});
  }
  bool string(std::string& text) override { return Visit({path_, Type::kText, text}); }
  bool key(std::string& text) override {
    path_.back() = text;
    return true;
  }
  bool start_object(size_t) override { return Open(Type::kObject); }
  bool start_array(size_t) override { return Open(Type::kArray); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    path_.pop_back();
    return true;
  }
  bool parse_error(size_t position, const std::string&, const Json::exception&) override {
    throw BadInput(fmt::format("{} is cut short or not valid JSON at byte {}", what_, position));
  }

 private:
  using Type = JsonItem::Type;

  bool Visit(const JsonItem& item) {
    if (!path_.empty()) visit_(item);
    if (path_.empty() && item.type != Type::kObject) {
      throw BadInput(fmt::format("{} is not a JSON object", what_));
    }
    return true;
  }

  bool Open(Type type) {
    Visit({path_, type});
    path_.emplace_back();
    if (path_.size() <= kNestingMax) return true;
    throw BadInput(fmt::format("{} nests over {} deep", what_, kNestingMax));
  }

  std::string_view what_;
  const std::function<void(const JsonItem&)>& visit_;
  std::vector<std::string> path_;
};

}  // namespace

int64_t JsonItem::Count() const {
  if (type == Type::kInteger && integer >= 0) return integer;
  throw BadInput(fmt::format("'{}' has a size or offset that overflows or is not a whole number",
                             path.front()));
}

void ScanJsonObject(std::string_view text, std::string_view what,
                    const std::function<void(const JsonItem&)>& visit) {
  JsonScanner scanner(what, visit);
  Json::sax_parse(text, &scanner);
}

}  // namespace shardcheck
