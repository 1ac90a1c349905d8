// What the server's JSON holds, as far as the typed scripts use it. Only the type checker reads this file.

export interface Status {
  id: string;
  ready: boolean;
  reason: string | null;
  refusal: string | null;
  settled: boolean;
  leader: string | null;
  members: Member[];
  tree_browser: boolean;
}

export interface Member {
  id: string;
  voting: boolean;
  counted: boolean;
  health: "UP" | "SUSPICIOUS" | "DOWN";
  role: "LOOKING" | "FOLLOWING" | "LEADING" | "OBSERVING" | null;
  ready: boolean;
  forked: boolean;
  disk_is_low: boolean;
  memory_is_low: boolean;
}

export interface Outage {
  began_ms: number;
  cause: string;
  reason: string | null;
  lacked_quorum: boolean;
  found: { at_ms: number; leader: string; by_election: boolean } | null;
  ended: { at_ms: number; epoch: number } | null;
}

export interface TreeNode {
  data: { text?: string; hex?: string; bytes: number } | null;
  data_bytes: number;
  lifetime: string;
  owner: string | null;
  czxid: string;
  mzxid: string;
  pzxid: string;
  ctime_ms: number;
  mtime_ms: number;
  version: number;
  cversion: number;
  aversion: number;
  acl: { who: string; perms: number }[];
  child_count: number;
  children: { names: string[]; matches: number; size: number };
}

export interface Client {
  server: number;
  address: string;
  protocol: string;
  name: string;
  logins: string[];
}

export interface ClientLoad {
  client: Client;
  connections: number;
  requests_per_s: number;
  writes_per_s: number;
  errors_per_s: number;
  bytes_in_per_s: number;
  bytes_out_per_s: number;
  watches: number;
}

export interface Session {
  id: string;
  opened_ms: number | null;
  ip: string | null;
  client: Client | null;
  connected: boolean;
  killed: boolean;
  ephemerals: number;
  watches: number;
}

export interface Clients {
  now_ms: number;
  top: { clients: ClientLoad[]; unreachable: number[] };
  sessions: { sessions: Session[]; more: boolean };
}
