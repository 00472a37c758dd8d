#include "report.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cwchar>
#include <nlohmann/json.hpp>

namespace {

std::string fixed(double value, int decimals) {
    char text[64];
    std::snprintf(text, sizeof text, "%.*f", decimals, value);
    return text;
}

// Formats a number as Python prints round(value, decimals).
std::string rounded(double value, int decimals) {
    const std::string text = fixed(value, decimals);
    return text.substr(0, std::max(text.find_last_not_of('0'), text.find('.') + 1) + 1);
}

std::string json_string(const std::string& text) {
    return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

// Returns the text's width in a terminal. A Chinese character takes two columns and an accent none.
std::size_t columns(const std::string& utf8) {
    std::wstring wide(utf8.size(), L'\0');
    std::mbstowcs(wide.data(), utf8.c_str(), wide.size());
    std::size_t sum = 0;
    for (const wchar_t letter : wide) sum += std::abs(wcwidth(letter));
    return sum;
}

}  // namespace

std::string printable(const std::string& text) {
    std::string safe;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const bool is_c1 = text[at] == '\xC2' && (text[at + 1] & 0xE0) == 0x80;
        const auto code = static_cast<unsigned char>(text[at += is_c1]);
        if (is_c1 || code == 0x7F || (code < 0x20 && code != '\n')) {
            char escape[8];
            std::snprintf(escape, sizeof escape, "\\x%02x", code);
            safe += code == '\t' ? "\\t" : code == '\r' ? "\\r" : escape;
        } else {
            safe += text[at];
        }
    }
    return safe;
}

std::string format_json(const ImageResult& result, const std::vector<std::string>& labels) {
    std::string boxes;
    for (const auto& box : result.found) {
        boxes += boxes.empty() ? "" : ", ";
        boxes += "{\"xyxy\": [" + rounded(box.left, 2) + ", " + rounded(box.top, 2) + ", " +
                 rounded(box.right, 2) + ", " + rounded(box.bottom, 2) +
                 "], \"confidence\": " + rounded(box.confidence, 5) +
                 ", \"class_id\": " + std::to_string(box.class_id) +
                 ", \"label\": " + json_string(labels.at(box.class_id)) + "}";
    }
    return "{\"source\": " + json_string(result.source) +
           ", \"frame\": 0, \"width\": " + std::to_string(result.width) +
           ", \"height\": " + std::to_string(result.height) +
           (result.truncated ? ", \"truncated\": true" : "") + ", \"detections\": [" + boxes + "]}";
}

std::string format_table(const ImageResult& result, const std::vector<std::string>& labels) {
    const std::size_t count = result.found.size();
    std::string text = printable(result.source) + " (" + std::to_string(result.width) + "x" +
                       std::to_string(result.height) + "): ";
    text += (count ? std::to_string(count) : "no") + (count == 1 ? " object" : " objects");
    if (result.truncated) text += ", which is the limit";
    if (count == 0) return text;

    std::vector<std::array<std::string, 6>> rows{
        {"label", "confidence", "left", "top", "right", "bottom"}};
    for (const auto& box : result.found)
        rows.push_back({printable(labels.at(box.class_id)), fixed(box.confidence, 3),
                        fixed(box.left, 0), fixed(box.top, 0), fixed(box.right, 0),
                        fixed(box.bottom, 0)});
    std::array<std::size_t, 6> widths{};
    for (const auto& row : rows)
        for (std::size_t i = 0; i < row.size(); ++i)
            widths[i] = std::max(widths[i], columns(row[i]));
    for (const auto& row : rows) {
        text += '\n';
        for (std::size_t i = 0; i < row.size(); ++i) {
            const std::string space(widths[i] - columns(row[i]), ' ');
            text += "  " + (i == 0 ? row[i] + space : space + row[i]);
        }
    }
    return text;
}
