// An RC responder with one QP that executes RDMA WRITE and refuses everything else.
// Packets run from the BTH to the pad, a byte a beat, with no ICRC. Each is stored whole, checked, and then executed.
`timescale 1ns / 1ns
module write_responder #(
    parameter REGIONS = 4,
    parameter MAX_MTU = 1024
) (
    input clk,
    input restart,  // wipes the QP and loads first_psn
    output busy,
    output reg failed,  // the QP is in Error

    input qp_ready,  // in RTR or RTS
    input qp_writable,
    input [23:0] qpn,
    input [23:0] remote_qpn,
    input [23:0] first_psn,
    input [15:0] pkey,
    input [12:0] mtu,

    input [REGIONS-1:0] region_writable,
    input [32*REGIONS-1:0] region_key,
    input [64*REGIONS-1:0] region_start,
    input [64*REGIONS-1:0] region_size,

    input [7:0] s_axis_tdata,
    input s_axis_tvalid,
    input s_axis_tlast,
    output s_axis_tready,

    output [7:0] m_axis_tdata,
    output m_axis_tvalid,
    output m_axis_tlast,
    input m_axis_tready,

    output mem_valid,
    output reg [63:0] mem_address,
    output [7:0] mem_data
);
  localparam RECEIVE = 0, CHECK = 1, STORE = 2, REPLY = 3;
  localparam FIRST = 8'h06, MIDDLE = 8'h07, LAST = 8'h08, ONLY = 8'h0a, ACKNOWLEDGE = 8'h11;
  localparam ACK = 8'h1f, NAK_SEQUENCE = 8'h60, NAK_INVALID = 8'h61, NAK_ACCESS = 8'h62;

  reg [1:0] phase;
  reg [7:0] packet[0:MAX_MTU+27];
  reg [223:0] head;  // the BTH and the RETH
  reg [15:0] length, cursor;
  reg [23:0] expected_psn, msn, reply_psn;
  reg [7:0] syndrome;
  reg in_message, gap_reported;
  reg [31:0] message_left, message_key;

  wire [7:0] opcode = head[223:216];
  wire [1:0] pad = head[213:212];
  wire [3:0] version = head[211:208];
  wire [15:0] their_pkey = head[207:192];
  wire [23:0] dest_qpn = head[183:160];
  wire ack_request = head[159];
  wire [23:0] psn = head[151:128];

  wire starts = opcode == FIRST || opcode == ONLY;
  wire ends = opcode == LAST || opcode == ONLY;
  wire is_write = starts || ends || opcode == MIDDLE;
  wire is_request = opcode < 8'h0d || (opcode > 8'h12 && opcode < 8'h20);
  wire [15:0] headers = starts ? 28 : 12;
  wire [15:0] payload = length - headers - pad;
  wire [63:0] address = starts ? head[127:64] : mem_address;
  wire [31:0] key = starts ? head[63:32] : message_key;
  wire [31:0] left = starts ? head[31:0] : message_left;
  wire [23:0] distance = psn - expected_psn;

  wire same_partition = their_pkey[14:0] == pkey[14:0] && (their_pkey[15] || pkey[15]);
  wire whole = length >= headers + pad && length[1:0] == 0;
  wire ours = qp_ready && !failed && dest_qpn == qpn && version == 0 && same_partition && is_request && whole;
  wire fits = ends ? payload <= mtu && payload == left && (starts || payload != 0)
                   : payload == mtu && payload < left && pad == 0;
  wire valid = is_write && qp_writable && starts != in_message && fits;

  wire [REGIONS-1:0] grants;
  genvar r;
  for (r = 0; r < REGIONS; r = r + 1) begin : region
    wire [64:0] offset = address - region_start[64*r+:64];
    wire in_bounds = !offset[64] && offset + left <= region_size[64*r+:64];
    assign grants[r] = region_writable[r] && key == region_key[32*r+:32] && in_bounds;
  end
  wire allowed = left == 0 || grants != 0;

  wire [127:0] reply = {ACKNOWLEDGE, 8'h40, pkey, 8'h00, remote_qpn, 8'h00, reply_psn, syndrome, msn};

  assign busy = phase != RECEIVE;
  assign s_axis_tready = phase == RECEIVE;
  assign m_axis_tvalid = phase == REPLY;
  assign m_axis_tdata = reply[8*(15-cursor[3:0])+:8];
  assign m_axis_tlast = cursor == 15;
  assign mem_valid = phase == STORE && cursor != payload;
  assign mem_data = packet[headers+cursor];

  task finish;
    begin
      phase  <= RECEIVE;
      length <= 0;
    end
  endtask

  task answer(input [7:0] code, input [23:0] at);
    begin
      phase <= REPLY;
      cursor <= 0;
      syndrome <= code;
      reply_psn <= at;
      failed <= code == NAK_INVALID || code == NAK_ACCESS;
    end
  endtask

  always @(posedge clk)
    if (restart) begin
      finish;
      {failed, in_message, gap_reported, msn, cursor, head} <= 0;
      expected_psn <= first_psn;
    end else
      case (phase)
        RECEIVE:
        if (s_axis_tvalid) begin
          if (length < 28) head[8*(27-length)+:8] <= s_axis_tdata;
          if (length < MAX_MTU + 28) packet[length] <= s_axis_tdata;
          length <= length + 1;
          if (s_axis_tlast) phase <= CHECK;
        end
        CHECK:
        if (!ours) finish;
        else if (distance[23]) begin  // a duplicate
          if (is_write && ack_request) answer(ACK, expected_psn - 1);
          else finish;
        end else if (distance != 0) begin  // past a gap
          gap_reported <= 1;
          if (gap_reported) finish;
          else answer(NAK_SEQUENCE, expected_psn);
        end else if (!valid) answer(NAK_INVALID, psn);
        else if (!allowed) answer(NAK_ACCESS, psn);
        else begin
          phase <= STORE;
          cursor <= 0;
          mem_address <= address;
          message_key <= key;
          message_left <= left - payload;
          in_message <= !ends;
          gap_reported <= 0;
          expected_psn <= psn + 1;
          msn <= msn + ends;
        end
        STORE:
        if (mem_valid) begin
          cursor <= cursor + 1;
          mem_address <= mem_address + 1;
        end else if (ack_request) answer(ACK, psn);
        else finish;
        REPLY:
        if (m_axis_tready) begin
          cursor <= cursor + 1;
          if (m_axis_tlast) finish;
        end
      endcase
endmodule
