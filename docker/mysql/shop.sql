CREATE DATABASE shop;

CREATE TABLE shop.products (
  id INT PRIMARY KEY,
  sku VARCHAR(32) NOT NULL UNIQUE,
  category_id INT NOT NULL,
  name VARCHAR(100) NOT NULL,
  price DECIMAL(10, 2) NOT NULL,
  view_count INT NOT NULL DEFAULT 0
);

INSERT INTO shop.products (id, sku, category_id, name, price) VALUES
  (1, 'KETTLE', 7, 'Copper kettle', 49.00),
  (2, 'TEAPOT', 8, 'Clay teapot', 25.00);

-- All that Unstale needs. The image creates the account itself, from MYSQL_USER.
GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT ON *.* TO unstale;
