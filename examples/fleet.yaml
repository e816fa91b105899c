devices:
  jt808: {listen: "${JT808_LISTEN:-127.0.0.1:8808}"}

alarms:
  overheating: {from: telemetry, when: signals.coolant_c > 105, for: 5s, clear_when: signals.coolant_c < 100}
  left_site: {from: telemetry, outside: sites, for: 5s}
  silent: {from: telemetry, silent_for: 10m}
