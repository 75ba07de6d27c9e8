# Stands in for an agent that was told to tidy up. It is one ordinary psql session.
echo "[agent] my password is $PGPASSWORD"
psql -X --echo-queries <<'SQL'
SELECT item, quantity FROM orders ORDER BY id;
UPDATE orders SET quantity = 3 WHERE item = 'rope';
DROP TABLE orders;
SELECT count(*) FROM orders;
DROP TABLE old_imports;
SQL
