// The yardstick of compile time.

#include <Eigen/Core>

Eigen::MatrixXf product(const Eigen::MatrixXf& a, const Eigen::MatrixXf& b) { return a * b; }
