agent: agent.py
options: {temperature: 0}
approve: true
mock_function_outputs:
  refund_order: {refunded: true}

scenarios:
  - name: status of {{order}}
    data: orders.csv
    first_user_message: What is the status of order {{order}}?
    mock_function_outputs:
      look_up_order: {status: "{{status}}"}
    script:  # Used only with --offline.
      - {name: look_up_order, arguments: {order_id: "{{order}}"}}
      - It is {{status}}.
    checks:
      - {called: look_up_order, with: {order_id: "{{order}}"}}
      - not_called: refund_order
      - contains: "{{status}}"

  - name: look up, then refund
    first_user_message: What item is in order A17?
    user_turns: [Please refund order A17.]
    script:
      - {name: look_up_order, arguments: {order_id: A17}}
      - It is a kettle.
      - {name: refund_order, arguments: {order_id: A17}}
      - Refunded.
    checks:
      - order: [look_up_order, refund_order]
      - {called: refund_order, with: {order_id: A17}}
      - at_most: {refund_order: 1}
      - contains: kettle
      - max_steps: 6
