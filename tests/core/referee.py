"""The contact rules in plain Python, written from docs/rules.md. It shares no code with the engine."""

from collections import Counter, defaultdict
from datetime import datetime
from zoneinfo import ZoneInfo

UNITS = {"m": 60, "h": 3600, "d": 86_400}


def seconds(duration):
    return int(duration[:-1]) * UNITS[duration[-1]]


class Referee:
    """Follows a stream and the decisions that it got, and says what should have been blocked, and why."""

    def __init__(self, config):
        self.config, self.seen, self.spent = config, set(), Counter()
        self.sends, self.words = defaultdict(list), defaultdict(list)
        self.profiles, self.zones, self.profiled = defaultdict(dict), {}, defaultdict(float)

    def judge(self, events, decisions, now, paused):
        """Yields each new trigger's decision with the blocks that it should have."""
        decisions = iter(decisions)
        for event in events:
            kind, who, time = event["type"], event["customer_id"], event["time"]
            if kind in ("trigger", "send"):
                if (kind, event["id"]) in self.seen:
                    continue
                self.seen.add((kind, event["id"]))
            if kind == "trigger":
                decision = next(decisions)
                assert decision["trigger_id"] == event["id"]
                reasons = {
                    name: self._reason(name, event, decision["group"], now, paused)
                    for name in self.config["actions"]
                }
                yield decision, {name: reason for name, reason in reasons.items() if reason}
                if (action := decision["action"]) != "none":
                    self.sends[who].append((now or time, action))
                    self.spent[self._day(now or time), action] += self._cents(action)
            elif kind == "send":
                self.sends[who].append((time, event["action"]))
            elif kind in ("consent", "unsubscribe"):
                self.words[who].append((time, not event.get("granted"), event.get("channel")))
            elif kind == "erase":
                grants = [when for when, withdrawn, _ in self.words[who] if not withdrawn]
                self.words[who].append((max([time, *grants]), True, None))
                for table in (self.profiles, self.zones, self.profiled):
                    table.pop(who, None)
            elif kind == "profile":
                self._update_profile(who, event)
        assert next(decisions, None) is None

    def _update_profile(self, who, event):
        if event["time"] >= self.profiled[who]:
            self.profiled[who], self.zones[who] = event["time"], event["timezone"]
            self.profiles[who] |= event["features"]
        else:
            self.profiles[who] = event["features"] | self.profiles[who]

    def _reason(self, name, event, group, now, paused):
        action, who, time = self.config["actions"][name], event["customer_id"], event["time"]
        features = self.profiles[who] | event["features"]
        zone = event.get("timezone") or self.zones.get(who) or self.config["timezone"]
        opted_out, consents = self._consent(who, action.get("channel"))
        checks = {
            group: group != "engine",
            "paused": paused,
            "stale": now and now - time > seconds(self.config["rollout"]["max_trigger_age"]),
            "retired": action.get("retired"),
            "not_eligible": name not in event.get("eligible", [name]),
            "opted_out": opted_out,
            "no_consent": action.get("requires_consent") and not consents,
            "cap": any(self._capped(cap, who, time) for cap in self._rules("caps", name)),
            "condition": not all(_holds(each, features) for each in action.get("only_if", [])),
            "quiet_hours": any(
                _quiet(hours, moment, zone)
                for hours in self._rules("quiet_hours", name)
                for moment in (time, now or time)
            ),
            "budget": any(self._overspends(each, name, now or time) for each in self._rules("budgets", name)),
        }
        return next((reason for reason, applies in checks.items() if applies), None)

    def _consent(self, who, channel):
        latest = {about: (time, withdrawn) for time, withdrawn, about in sorted(self.words[who], key=_when)}
        own, general = latest.get(channel), latest.get(None)
        if channel is None:
            return any(withdrawn for _, withdrawn in latest.values()), bool(general)
        known = {None, *(action["channel"] for action in self.config["actions"].values())}
        if any(withdrawn for about, (_, withdrawn) in latest.items() if about not in known):
            return True, False
        words = [word for word in (own, general) if word]
        return bool(words) and (max(words)[1] or bool(own and own[1])), bool(words)

    def _rules(self, table, name):
        return [rule for rule in self.config[table] if name in rule.get("actions", [name])]

    def _capped(self, cap, who, time):
        sent = [when for when, action in self.sends[who] if action in cap.get("actions", [action])]
        if "min_spacing" in cap and any(when >= time - seconds(cap["min_spacing"]) for when in sent):
            return True
        return "per" in cap and sum(when >= time - seconds(cap["per"]) for when in sent) >= cap["limit"]

    def _overspends(self, budget, name, time):
        spent = sum(
            self.spent[self._day(time), each] for each in budget.get("actions", self.config["actions"])
        )
        return spent + self._cents(name) > round(100 * budget["daily"])

    def _cents(self, action):
        return round(100 * self.config["actions"][action]["cost"])

    def _day(self, time):
        return datetime.fromtimestamp(time, ZoneInfo(self.config["timezone"])).date()


def _when(word):
    return word[:2]


def _holds(condition, features):
    value = features.get(condition["feature"])
    return (
        value is not None
        and condition.get("min", value) <= value <= condition.get("max", value)
        and value in condition.get("one_of", [value])
        and value not in condition.get("none_of", [])
    )


def _quiet(hours, time, zone):
    clock, start, end = (
        datetime.fromtimestamp(time, ZoneInfo(zone)).strftime("%H:%M"),
        hours["start"],
        hours["end"],
    )
    return start <= clock < end if start < end else not end <= clock < start
