"""Files of measured latencies: plain columns, and the exports of load tools."""
